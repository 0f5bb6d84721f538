//! `wasm-bindgen --target web`, at the version in the lock file, which must be the page's own.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, module, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bindgen MODULE.wasm FOLDER");
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).generate(folder)
}
