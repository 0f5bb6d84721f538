//! `wasm-bindgen --target web`, at the version in the lock file, which must be the page's own.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, module, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bindgen MODULE.wasm FOLDER");
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.typescript(true).remove_name_section(true).remove_producers_section(true);
    bindgen.input_path(module).web(true)?.omit_default_module_path(true).generate(folder)
}
