//! Runs `examples/train.rs` under mpirun, over shared memory only.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn mpirun(ranks: usize, folder: &Path, steps: u32, env: &[(&str, &str)]) -> Output {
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
    command.arg(ranks.to_string()).arg(example).arg(folder).arg(steps.to_string());
    command.envs(env.iter().copied()).output().unwrap()
}

/// Each rank's outcome.
fn train(ranks: usize, folder: &Path, steps: u32, env: &[(&str, &str)]) -> Vec<Value> {
    let output = mpirun(ranks, folder, steps, env);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome = |rank| {
        serde_json::from_slice(&std::fs::read(folder.join(format!("outcome-{rank}.json"))).unwrap())
            .unwrap()
    };
    (0..ranks).map(outcome).collect()
}

fn fresh(ranks: usize, steps: u32, env: &[(&str, &str)]) -> Vec<Value> {
    train(ranks, tempfile::tempdir().unwrap().path(), steps, env)
}

fn unsharded(steps: u32, fault: &str) -> Value {
    fresh(1, steps, &[("TRAIN_UNSHARDED", "1"), ("TRAIN_FAULT", fault)]).remove(0)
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

#[test]
fn any_number_of_ranks_gives_the_unsharded_weights_from_a_share_of_the_state() {
    let expected = unsharded(6, "");
    let whole = expected["state_bytes"].as_u64().unwrap();
    for (ranks, largest_share) in [(1, 1.0), (2, 0.55), (4, 0.37), (8, 0.37)] {
        let outcomes = fresh(ranks, 6, &[]);
        assert_same_weights(&outcomes, &expected);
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
    let outcomes = fresh(4, 5, &[("TRAIN_FAULT", "nan")]);
    assert!(outcomes.iter().all(|outcome| outcome["report"]["skips"] == 1));
    assert_same_weights(&outcomes, &unsharded(5, "nan"));
}

#[test]
fn a_checkpoint_from_two_ranks_resumes_on_four_and_on_one() {
    let expected = unsharded(6, "");
    for ranks in [4, 1] {
        let folder = tempfile::tempdir().unwrap();
        train(2, folder.path(), 3, &[]);
        let outcomes = train(ranks, folder.path(), 6, &[]);
        assert_eq!(outcomes[0]["resumed_at"], 3);
        assert_same_weights(&outcomes, &expected);
    }
}

#[test]
fn a_rank_that_dies_or_fails_ends_the_job_and_the_last_checkpoint_loads() {
    let expected = unsharded(6, "");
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
        let output = mpirun(2, folder.path(), 6, &[("TRAIN_FAULT", fault)]);
        let said =
            String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
        assert!(
            !output.status.success() && !said.contains("time limit") && said.contains(words),
            "{fault}: {said}"
        );
        let outcomes = train(2, folder.path(), 6, &[]);
        assert_eq!(outcomes[0]["resumed_at"], 3);
        assert_same_weights(&outcomes, &expected);
    }
}
