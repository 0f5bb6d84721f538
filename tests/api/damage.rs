//! A damaged checkpoint is refused with the cause.

use wgpu_optim::*;

use crate::checkpoints::{saved, two_tensors};
use crate::harness::*;

pub fn load_bytes(bytes: Vec<u8>) -> Result<Optimizer<AnyRule>> {
    let checkpoint = Checkpoint::from_bytes(bytes)?;
    let config = checkpoint.config()?;
    checkpoint.restore(config, &gpu().device, &gpu().queue).block_on()
}

/// Where an array's data starts in its file.
pub fn offset_of(file: &[u8], key: &str) -> usize {
    let array = safetensors::SafeTensors::deserialize(file).unwrap().tensor(key).unwrap();
    array.data().as_ptr().addr() - file.as_ptr().addr()
}

#[test]
fn a_cut_or_mismatched_file_is_refused_with_the_cause() {
    // Version 1 has no checksums, which would be the first to find each of these edits.
    let good = std::fs::read("tests/fixtures/checkpoint-1-f32.safetensors").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    let header_end = 8 + u64::from_le_bytes(good[..8].try_into().unwrap()) as usize;
    let edited = |from: &str, to: &str| {
        let header = std::str::from_utf8(&good[8..header_end]).unwrap();
        assert!(header.contains(from), "{header}");
        let header = header.replace(from, to);
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &good[header_end..]].concat()
    };
    let refused = |bytes: &[u8], words: &[&str]| {
        std::fs::write(&path, bytes).unwrap();
        let outcome = Checkpoint::open(&path).and_then(|checkpoint| {
            let config = checkpoint.config::<AnyRule>()?;
            checkpoint.restore(config, &gpu().device, &gpu().queue).block_on()
        });
        assert_refused(outcome, words);
    };
    for len in [0, 7, 8, header_end - 1, header_end, good.len() - 1] {
        refused(&good[..len], &["state.safetensors", "cut short"]);
    }
    refused(&[&u64::MAX.to_le_bytes(), &good[8..]].concat(), &["not a safetensors file"]);
    refused(&std::fs::read("tests/traces/adam.safetensors").unwrap(), &["not a checkpoint"]);
    refused(&edited(r#"_version":"1""#, r#"_version":"3""#), &["version is 3"]);
    refused(&edited("bias.exp_avg_sq", "bias.exp_avg_xx"), &["no `bias.exp_avg_sq`"]);
    refused(&edited(r#"len\":3"#, r#"len\":300000000000"#), &["`bias.exp_avg`", "[300000000000]"]);
    refused(&edited(r#"len\":3"#, r#"len\":18446744073709551615"#), &["`bias`", "2^39"]);
    refused(&edited(r#"group\":0"#, r#"group\":7"#), &["group"]);
    refused(&edited("0.75", "1.75"), &["`beta2`"]);
    refused(&edited("beta2", "beta3"), &["unknown key `beta3`"]);
}

#[test]
fn a_flipped_bit_is_refused_wherever_it_is() {
    let run = two_tensors();
    let good = run.optimizer.snapshot().weights(&run.params).to_bytes().block_on().unwrap();
    let flipped = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 1;
        let mut checkpoint = Checkpoint::from_bytes(bytes.clone())?;
        checkpoint.restore_weights(gpu(), &run.params).block_on()?;
        load_bytes(bytes)
    };
    for key in ["A.step", "B.exp_avg", "B.exp_avg_sq", "B.model-weights"] {
        assert_refused(flipped(offset_of(&good, key)), &[key, "checksum"]);
    }
    for at in 0..good.len() {
        assert!(flipped(at).is_err(), "byte {at}");
    }
}

#[test]
fn impossible_state_is_not_written() {
    let mut run = two_tensors();
    let before = run.state("A");
    for (moment, bad) in [(1, -1.0), (1, f32::NAN), (0, f32::NAN), (0, f32::INFINITY)] {
        let mut state = before.clone();
        state.moments[moment][1] = bad;
        assert_refused(run.optimizer.write_state("A", &state).block_on(), &["`A`", "exp_avg"]);
    }
    assert_eq!(run.state("A"), before);
}

#[test]
fn state_that_could_not_load_does_not_replace_a_good_file() {
    let mut run = Run::new(adam().unchecked().tensor("w", 1));
    let (_folder, path) = saved(&run.optimizer);
    let good = std::fs::read(&path).unwrap();
    run.step(&[("w", &[f32::NAN])]);
    assert_refused(run.optimizer.save(&path).block_on(), &["`w`", "NaN"]);
    assert!(std::fs::read(&path).unwrap() == good);
}
