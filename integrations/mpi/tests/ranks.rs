//! Runs `examples/train.rs` under mpirun, over shared memory only.

use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;

/// Six steps of a plain optimizer.
static UNSHARDED: LazyLock<Value> = LazyLock::new(|| unsharded("6", ""));

/// `args` is the number of steps, and then the example's options.
fn mpirun(ranks: usize, folder: &Path, args: &str, env: &[(&str, &str)]) -> Output {
    let example = std::env::current_exe().unwrap().with_file_name("../examples/train");
    let mut command = Command::new("mpirun");
    command.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--timeout",
        "240",
        "-n",
    ]);
    command.arg(ranks.to_string()).arg(example).arg(folder).args(args.split(' '));
    command.envs(env.iter().copied()).output().unwrap()
}

/// Each rank's outcome.
fn train(ranks: usize, folder: &Path, args: &str, env: &[(&str, &str)]) -> Vec<Value> {
    let output = mpirun(ranks, folder, args, env);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome = |rank| {
        serde_json::from_slice(&std::fs::read(folder.join(format!("outcome-{rank}.json"))).unwrap())
            .unwrap()
    };
    (0..ranks).map(outcome).collect()
}

fn fresh(ranks: usize, args: &str, env: &[(&str, &str)]) -> Vec<Value> {
    train(ranks, tempfile::tempdir().unwrap().path(), args, env)
}

fn unsharded(args: &str, fault: &str) -> Value {
    fresh(1, args, &[("TRAIN_UNSHARDED", "1"), ("TRAIN_FAULT", fault)]).remove(0)
}

#[track_caller]
fn assert_same_weights(outcomes: &[Value], expected: &Value) {
    let weights =
        |outcome: &Value| serde_json::from_value::<Vec<f32>>(outcome["weights"].clone()).unwrap();
    assert!(weights(expected).iter().all(|&p| p < 0.9));
    let norm = |outcome: &Value| outcome["report"]["norm"].as_f64().unwrap();
    for outcome in outcomes {
        assert!((norm(outcome) / norm(expected) - 1.0).abs() < 1e-6);
        assert!(
            weights(outcome)
                .iter()
                .zip(weights(expected))
                .all(|(got, expected)| (got - expected).abs() < 1e-6)
        );
        assert!(outcome["weights"] == outcomes[0]["weights"] && outcome["grads_zeroed"] == true);
    }
}

#[track_caller]
fn assert_fails(folder: &Path, fault: &str, words: &str) {
    let output = mpirun(2, folder, "6", &[("TRAIN_FAULT", fault)]);
    let said = String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
    assert!(
        !output.status.success() && !said.contains("time limit") && said.contains(words),
        "{fault}: {said}"
    );
}

#[test]
fn any_number_of_ranks_gives_the_unsharded_weights_from_a_share_of_the_state() {
    let expected = &*UNSHARDED;
    let whole = expected["state_bytes"].as_u64().unwrap();
    for (ranks, largest_share) in [(1, 1.0), (2, 0.55), (4, 0.37), (8, 0.37)] {
        let outcomes = fresh(ranks, "6", &[]);
        assert_same_weights(&outcomes, expected);
        let bytes: Vec<_> =
            outcomes.iter().map(|outcome| outcome["state_bytes"].as_u64().unwrap()).collect();
        assert!(
            bytes.iter().sum::<u64>() == whole
                && bytes.iter().all(|&own| own as f64 <= largest_share * whole as f64)
        );
    }
}

#[test]
fn a_nan_on_one_rank_skips_the_step_on_all() {
    let outcomes = fresh(4, "5", &[("TRAIN_FAULT", "nan")]);
    assert!(outcomes.iter().all(|outcome| outcome["report"]["skips"] == 1));
    assert_same_weights(&outcomes, &unsharded("5", "nan"));
}

#[test]
fn a_checkpoint_from_two_ranks_resumes_on_four_and_on_one() {
    let expected = &*UNSHARDED;
    for (ranks, args) in [(4, "3"), (1, "3 weights-json")] {
        let folder = tempfile::tempdir().unwrap();
        train(2, folder.path(), args, &[]);
        let outcomes = train(ranks, folder.path(), "6", &[]);
        assert_eq!(outcomes[0]["resumed_at"], 3);
        assert_same_weights(&outcomes, expected);
    }
}

#[test]
fn a_rank_that_dies_or_fails_ends_the_job_and_the_last_checkpoint_loads() {
    let expected = &*UNSHARDED;
    let faults = [
        ("die", "signal 6"),
        ("die-saving", "signal 6"),
        ("bad-rate", "error on rank"),
        ("own-rate", "error on rank"),
        ("panic", "a test's panic"),
        ("error", "a test's error"),
    ];
    for (fault, words) in faults {
        let folder = tempfile::tempdir().unwrap();
        assert_fails(folder.path(), fault, words);
        let outcomes = train(2, folder.path(), "6", &[]);
        assert_eq!(outcomes[0]["resumed_at"], 3);
        assert_same_weights(&outcomes, expected);
    }
}

#[test]
fn a_step_that_fails_on_one_rank_can_be_taken_again() {
    assert_same_weights(&fresh(2, "6", &[("TRAIN_FAULT", "mended-rate")]), &UNSHARDED);
}

#[test]
fn a_folder_of_version_1_files_resumes() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1");
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("save-2")).unwrap();
    for file in
        ["latest", "save-2/rank-0.safetensors", "save-2/rank-1.safetensors", "save-2/weights.json"]
    {
        std::fs::copy(fixture.join(file), folder.path().join(file)).unwrap();
    }
    let outcomes = train(2, folder.path(), "6", &[]);
    assert_eq!(outcomes[0]["resumed_at"], 3);
    assert_same_weights(&outcomes, &UNSHARDED);
}

#[test]
fn q8_and_a_dynamic_scale_resume_on_other_ranks_and_back_off_together() {
    let (folder, nan) = (tempfile::tempdir().unwrap(), [("TRAIN_FAULT", "nan")]);
    train(1, folder.path(), "3 q8 dynamic-scale", &[]);
    let outcomes = train(2, folder.path(), "7 q8 dynamic-scale", &nan);
    for outcome in &outcomes {
        // It doubles after steps 2 and 6, and halves in step 4.
        assert!(outcome["report"]["loss_scale"] == 2048.0 && outcome["report"]["skips"] == 1);
        let bytes = |outcome: &Value| outcome["state_bytes"].as_u64().unwrap();
        assert!(bytes(outcome) < bytes(&UNSHARDED) / 5);
    }
    assert_same_weights(&outcomes, &unsharded("7 q8 dynamic-scale", "nan"));
}

#[test]
fn every_rule_resumes_on_ranks_with_their_own_tuning_and_limits() {
    let folder = tempfile::tempdir().unwrap();
    train(4, folder.path(), "3 every-rule", &[]);
    let outcomes = train(2, folder.path(), "12 every-rule uneven-ranks", &[]);
    assert_eq!(outcomes[0]["resumed_at"], 3);
    assert_same_weights(&outcomes, &unsharded("12 every-rule", ""));
}

#[test]
fn what_cannot_be_sharded_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (fault, words) in [
        ("mask", "tensor `a`: a mask or a list of rows cannot be sharded"),
        ("list", "tensor `a`: a mask or a list of rows cannot be sharded"),
        ("copy", "tensor `a`: a copy or an average would be kept up on its owner only"),
        ("no-grad", "tensor `a`: a sharded tensor needs a gradient view"),
        ("own-clip", "differs from rank 0's"),
    ] {
        assert_fails(folder.path(), fault, words);
    }
}
