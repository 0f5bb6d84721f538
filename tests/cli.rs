//! The command line, as a user calls it.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use wgpu_optim::Tuning;

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Outcome {
    #[track_caller]
    fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    fn refuses(&self, words: &str) {
        assert!(
            self.code == 2 && self.err.contains(words),
            "exit {} without {words:?}: {}",
            self.code,
            self.err
        );
    }
}

fn run_with(line: &str, paths: &[&Path], env: &[(&str, &str)]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wgpu-optim"));
    let output = command
        .args(line.split_whitespace())
        .args(paths)
        .envs(env.iter().copied())
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), out, err }
}

fn run(line: &str) -> Outcome {
    run_with(line, &[], &[])
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A recorded trace, to be changed.
struct Edit {
    metadata: HashMap<String, String>,
    tensors: HashMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    folder: tempfile::TempDir,
}

impl Edit {
    fn of(name: &str) -> Self {
        let bytes = std::fs::read(format!("tests/traces/{name}.safetensors")).unwrap();
        let own = |(key, view): (String, TensorView)| {
            (key, (view.dtype(), view.shape().to_vec(), view.data().to_vec()))
        };
        Self {
            metadata: SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap(),
            tensors: SafeTensors::deserialize(&bytes)
                .unwrap()
                .tensors()
                .into_iter()
                .map(own)
                .collect(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Null removes the key.
    fn option(mut self, key: &str, value: Value) -> Self {
        let mut options: Value = serde_json::from_str(&self.metadata["optimizer"]).unwrap();
        options[key] = value;
        options.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        self.metadata.insert("optimizer".into(), options.to_string());
        self
    }

    fn meta(mut self, key: &str, value: &str) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    fn tensor<T: bytemuck::Pod>(mut self, key: &str, dtype: Dtype, values: &[T]) -> Self {
        self.tensors
            .insert(key.into(), (dtype, vec![values.len()], bytemuck::cast_slice(values).to_vec()));
        self
    }

    fn without(mut self, part: &str) -> Self {
        self.tensors.retain(|key, _| !key.contains(part));
        self
    }

    fn write(&self) -> PathBuf {
        let views = self.tensors.iter().map(|(key, (dtype, shape, data))| {
            (key, TensorView::new(*dtype, shape.clone(), data).unwrap())
        });
        let path = self.folder.path().join("a trace.safetensors");
        safetensors::serialize_to_file(views, Some(self.metadata.clone()), &path).unwrap();
        path
    }

    fn replay(&self) -> Outcome {
        run_with("replay --json", &[&self.write()], &[])
    }
}

#[test]
fn the_main_job_checks_and_times_three_rules() {
    let rows = run("--size 100,003 --json --limits default").json(0);
    let rows = rows.as_array().unwrap();
    let steps: Vec<_> = rows.iter().map(|row| json!([row["rule"], row["checked"]])).collect();
    let expected =
        ["adadelta", "adam", "yogi"].map(|rule| [json!([rule, true]), json!([rule, false])]);
    assert_eq!(steps, expected.concat());
    for row in rows {
        assert_eq!((&row["passed"], row.get("fault")), (&json!(true), Some(&Value::Null)));
        // No f32 step matches f64 exactly.
        assert!(0.0 < number(&row["error"]) && number(&row["error"]) <= 1.0, "{row}");
        let bytes = 100_003.0 * if row["checked"] == true { 32.0 } else { 28.0 };
        let moved = number(&row["gbps"]) * number(&row["median_ms"]) * 1e6;
        approx::assert_relative_eq!(moved, bytes, max_relative = 1e-9);
    }
}

#[test]
fn adapters_are_listed_labelled_and_chosen() {
    let first = &run("adapters --json").json(0)[0];
    assert_eq!(first["chosen"], true);
    let kind = if first["software"] == true { "software" } else { "hardware" };
    assert!(run("adapters --adapter 0").out.lines().nth(1).unwrap().contains(kind));
    run("verify --adapter nonesuch").refuses("none matches `nonesuch`");
    run_with("bench", &[], &[("WGPU_ADAPTER_NAME", "nonesuch")]).refuses("none matches `nonesuch`");
    run_with("adapters", &[], &[("WGPU_BACKEND", "webgpu")]).refuses("no GPU adapter");
}

#[test]
fn verify_reports_each_case_and_what_the_limits_refuse() {
    let report = run("verify --json --case yogi/ --limits downlevel").json(0);
    let outcomes: Vec<_> = report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|case| case["outcome"].as_str().unwrap())
        .collect();
    assert_eq!(outcomes, [vec!["ok"; 6], vec!["refused"; 5]].concat());
    run("verify --case nonesuch").refuses("no case");
}

#[test]
fn verify_all_has_a_column_and_a_report_for_each_adapter() {
    let run_json = |line| run_with(line, &[], &[("WGPU_POWER_PREF", "high")]).json(0);
    let adapters = run_json("adapters --json");
    let reports = run_json("verify --all --case sgd/groups --limits default --json");
    let (adapters, reports) = (adapters.as_array().unwrap(), reports.as_array().unwrap());
    assert_eq!(adapters.len(), reports.len());
    for (adapter, report) in adapters.iter().zip(reports) {
        for key in ["adapter", "backend", "driver", "id"] {
            assert_eq!(report[key].as_str().unwrap(), adapter[key].as_str().unwrap());
        }
        assert!(report["passed"] == true && report["limits"]["max_buffer_size"] == 256 << 20);
        assert!(report["version"].as_str().unwrap().contains(env!("CARGO_PKG_VERSION")));
        assert!(report["system"].as_str().unwrap().ends_with(std::env::consts::ARCH));
        assert_eq!(report["environment"]["WGPU_POWER_PREF"], "high");
        let features = report["features"].as_array().unwrap();
        assert_eq!(
            json!(features.contains(&json!("TIMESTAMP_QUERY_INSIDE_ENCODERS"))),
            adapter["timestamps"]
        );
        let tuning = if adapter["software"] == true { Tuning::SOFTWARE } else { Tuning::HARDWARE };
        assert_eq!(report["tuning"]["threads"], tuning.threads);
    }
    let matrix = run("verify --all --case sgd/groups").out;
    let row: Vec<_> = matrix.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, [vec!["sgd/groups"], vec!["ok"; adapters.len()]].concat());
    run("verify --all --adapter 0").refuses("leave out `--adapter`");
}

#[test]
fn replay_writes_the_final_weights() {
    let trace = Edit::of("adam");
    let (path, out) = (trace.write(), trace.folder.path().join("out"));
    assert_eq!(run_with("replay --json --out", &[&out, &path], &[]).json(0)["passed"], true);
    let bytes = std::fs::read(out).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let weight = file.tensor("param.weight").unwrap();
    assert_eq!((file.len(), weight.shape()), (3, &[7, 19][..]));
    let expect: Vec<f64> = bytemuck::pod_collect_to_vec(&trace.tensors["expect.weight"].2);
    for (got, expect) in
        bytemuck::pod_collect_to_vec::<_, f32>(weight.data()).into_iter().zip(expect)
    {
        approx::assert_abs_diff_eq!(f64::from(got), expect, epsilon = 1e-5);
    }
    run_with("replay --out", &[&path, &path], &[]).refuses("overwrite the trace");
}

#[cfg(unix)]
#[test]
fn replay_writes_through_a_link_and_keeps_the_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let trace = Edit::of("adam");
    let [target, link] = ["target", "link"].map(|name| trace.folder.path().join(name));
    File::create(&target).unwrap().set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&target, &link).unwrap();
    run_with("replay --json --out", &[&link, &trace.write()], &[]).json(0);
    assert!(link.is_symlink());
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(SafeTensors::deserialize(&std::fs::read(target).unwrap()).unwrap().len(), 3);
}

#[test]
fn a_traces_rule_can_be_spelled_as_in_pytorch() {
    Edit::of("adam").option("rule", json!("Adam")).replay().json(0);
    let adamw = |rule| {
        let trace = Edit::of("adamw-clip-schedule").option("rule", json!(rule));
        trace.option("decoupled", Value::Null).replay()
    };
    adamw("adamw").json(0);
    adamw("AdamW").json(0);
    adamw("adam").json(1);
}

#[test]
fn a_trace_with_an_infinite_weight_passes_under_decay() {
    let mask = f32::NEG_INFINITY;
    let trace = Edit::of("adamw-clip-schedule").tensor("param.gain", Dtype::F32, &[mask]);
    let trace = trace.tensor("expect.gain", Dtype::F32, &[mask]);
    assert_eq!(trace.replay().json(0)["passed"], true);
}

#[test]
fn a_trace_that_disagrees_exits_with_1() {
    for name in ["adam", "yogi"] {
        Edit::of(name).option("lr", json!(0.05001)).replay().json(1);
        Edit::of(name).tensor("expect.gain", Dtype::F64, &[f64::NAN]).replay().json(1);
        Edit::of(name).tensor("expect.gain", Dtype::F32, &[f32::INFINITY]).replay().json(1);
        Edit::of(name).option("state", json!("q8")).option("lr", json!(0.05001)).replay().json(1);
    }
}

#[test]
fn lossy_formats_pass_a_step_at_a_time() {
    let report = Edit::of("adamw-clip-schedule").option("state", json!("q8")).replay().json(0);
    assert!(number(&report["tensors"][2]["error"]) > 1.0);
    assert_passed_stepwise(&report);
    let bf16 =
        Edit::of("adam").without("expect.bias").tensor("param.bias", Dtype::BF16, &[0x3f80u16; 7]);
    assert_passed_stepwise(&bf16.replay().json(0));
}

#[track_caller]
fn assert_passed_stepwise(report: &Value) {
    assert_eq!(report["stepwise"].get("fault"), Some(&Value::Null));
    assert!(report["passed"] == true && number(&report["stepwise"]["reference_error"]) <= 1.0);
}

#[test]
fn a_trace_without_expect_is_held_to_the_reference() {
    let trace = Edit::of("adadelta")
        .option("amsgrad", json!(false))
        .without("expect.")
        .without("grad.3.")
        .tensor("grad.2.gain", Dtype::F16, &[0x7c00u16]);
    let report = trace.replay().json(0);
    assert_eq!((&report["skips"], report.get("stepwise")), (&json!(1), Some(&Value::Null)));
}

#[test]
fn bad_traces_exit_with_2_and_name_the_cause() {
    let adam = || Edit::of("adam");
    let bad = [
        (adam().option("learning_rate", json!(1)), "unknown key `learning_rate`"),
        (adam().option("rho", json!(0.9)), "unknown key `rho`"),
        (adam().option("rule", json!("muon")), "muon"),
        (adam().option("eps", json!(0)), "`eps`"),
        (adam().option("beta1", json!("high")), "high"),
        (adam().option("state", json!("q4")), "q4"),
        (adam().meta("optimizer", "{"), "`optimizer`"),
        (adam().meta("steps", "99999999999"), "up to 1000000"),
        (adam().meta("steps", "11"), "`grad.12."),
        (adam().without("param.gain"), "no `param.gain`"),
        (adam().without("param."), "no `param.NAME`"),
        (adam().tensor("grad.1.gain", Dtype::F32, &[0f32; 2]), "`grad.1.gain` has the shape"),
        (adam().tensor("grad.0.gain", Dtype::F32, &[0f32]), "`grad.0.gain`"),
        (adam().tensor("param.gain", Dtype::I32, &[0i32]), "`param.gain` is I32"),
        (adam().tensor("lr", Dtype::F64, &[0.1f64]), "1 values for 12 steps"),
        (adam().tensor("lr", Dtype::F64, &[-1f64; 12]), "`lr` is -1"),
        (adam().tensor("weights", Dtype::F32, &[0f32]), "unknown tensor `weights`"),
    ];
    for (trace, words) in bad {
        trace.replay().refuses(words);
    }
    run("replay Cargo.toml").refuses("not a safetensors file");
    let size = u64::MAX / 8;
    let huge = |i: u64| {
        (
            i.to_string(),
            json!({"dtype": "U8", "shape": [size], "data_offsets": [i * size, (i + 1) * size]}),
        )
    };
    let (header, file) =
        (Value::from_iter((0..8).map(huge)).to_string(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, [&header.len().to_le_bytes(), header.as_bytes()].concat()).unwrap();
    run_with("replay", &[file.path()], &[]).refuses("cut short");
    run("replay nowhere.safetensors").refuses("nowhere.safetensors");
}

#[test]
fn bench_counts_bytes_and_dispatches() {
    let steps = [
        ("--unchecked", 28.0, 8.0, 2),
        ("--clip --loss-scale --tensors 4", 32.0, 8.0, 4),
        ("--unchecked --state q8 --weights bf16 --grads bf16", 10.5, 2.25, 2),
    ];
    let adapter = &run("adapters --json").json(0)[0];
    for (flags, bytes, state, dispatches) in steps {
        let row = &run(&format!("bench --json --rule adam --size 16K {flags}")).json(0)[0];
        assert_eq!(
            (&row["bytes_per_param"], &row["dispatches"]),
            (&json!(bytes), &json!(dispatches))
        );
        assert_eq!(row["state_bytes"].as_f64(), Some(16384.0 * state));
        assert_eq!((&row["adapter"], &row["rule"]), (&adapter["adapter"], &json!("adam")));
        for (rate, time) in [("gbps", "median_ms"), ("ceiling_gbps", "ceiling_ms")] {
            let moved = number(&row[rate]) * number(&row[time]) * 1e6;
            approx::assert_relative_eq!(moved, 16384.0 * bytes, max_relative = 1e-9);
        }
        let [host_us, wall_ms, copy_gbps] =
            ["host_us", "wall_ms", "copy_gbps"].map(|key| number(&row[key]));
        assert!(0.0 < host_us && host_us <= 1e3 * wall_ms && copy_gbps > 0.0, "{row}");
    }
}

#[test]
fn rules_that_take_sums_move_the_fewest_bytes() {
    for (rule, bytes) in [("lamb", 44.0), ("adafactor", 24.0), ("rowwise_adam", 24.0)] {
        let row = &run(&format!("bench --json --rule {rule} --size 64K --columns 256")).json(0)[0];
        assert_eq!(number(&row["bytes_per_param"]), bytes, "{rule}");
    }
}

#[test]
fn bench_steps_a_share_of_the_rows() {
    let moved = |flags| {
        let line = format!("bench --json --rule adam --size 59000 --columns 59 {flags}");
        let row = &run(&line).json(0)[0];
        number(&row["gbps"]) * number(&row["median_ms"])
    };
    let dense = moved("");
    for flags in ["--selected 10%", "--selected 0.1 --selection list"] {
        approx::assert_abs_diff_eq!(moved(flags) / dense, 0.1, epsilon = 0.01);
    }
    run("bench --selected 2").refuses("such as 0.1 or 10%");
    run("bench --rule adafactor --size 64K --columns 256 --selected 0.1")
        .refuses("cannot step a mask");
}

#[test]
fn bench_takes_a_models_header_and_draws_a_sweep() {
    let row = &run("bench --json --rule sgd --layout separate --model tests/fixtures/checkpoint-1-f32.safetensors").json(0)[0];
    assert_eq!((&row["tensors"], &row["params"]), (&json!(4), &json!(46)));
    let chart = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(
        run_with("bench --json --rule yogi --size 2K --sweep", &[chart.path()], &[]).json(0)[1]["params"],
        2048
    );
    let svg = std::fs::read_to_string(chart).unwrap();
    assert!(["<svg", "ceiling", "yogi", "GB/s"].iter().all(|word| svg.contains(word)));
}

#[test]
fn tune_tries_a_settings_values_and_saves_the_best() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("best.json");
    let line = "tune --json --size 4K --budget 600 --tuning hardware --setting block --out";
    let report = run_with(line, &[&file], &[]).json(0);
    let trials = report["trials"].as_array().unwrap();
    let tried: Vec<_> =
        trials.iter().map(|trial| json!([trial["setting"], trial["value"]])).collect();
    assert!(
        tried.contains(&json!(["block", 8])) && tried.contains(&json!(["block", 16])),
        "{tried:?}"
    );
    assert_eq!((&report["complete"], &report["start"]["threads"]), (&json!(true), &json!(256)));
    let mut expected = report["start"].clone();
    for trial in trials.iter().filter(|trial| trial["decision"] == "adopted") {
        expected["block"] = trial["value"].clone();
    }
    assert_eq!(report["tuning"], expected);
    assert_eq!(json!(Tuning::load(&file).unwrap()), expected);
}

#[test]
fn tune_keeps_the_default_with_no_time_and_only_reports_shader_checks() {
    let report = run("tune --json --budget 0").json(0);
    assert_eq!((&report["complete"], &report["trials"]), (&json!(false), &json!([])));
    assert!(report["tuning"]["threads"].is_u64() && report["tuning"] == report["start"]);
    let report = run("tune --json --size 4K --budget 600 --setting shader_checks").json(0);
    let trial = &report["trials"][0];
    assert_eq!(
        (&trial["setting"], &trial["decision"]),
        (&json!("shader_checks"), &json!("reported"))
    );
    for speedup in trial["speedups"].as_array().unwrap() {
        let [low, median, high] = ["low", "median", "high"].map(|key| number(&speedup[key]));
        assert!(0.0 < low && low <= median && median <= high, "{speedup}");
    }
    // Four bindings are too few for `q8`.
    let line = "tune --json --size 4K --budget 600 --setting shader_checks --limits downlevel";
    let speedups = run(line).json(0)["trials"][0]["speedups"].take();
    let workloads: Vec<_> = speedups.as_array().unwrap().iter().map(|it| &it["workload"]).collect();
    assert_eq!(workloads, ["bare", "clipped"]);
    run("tune --setting nonesuch").refuses("there are update_rounds, threads");
    run("tune --budget=-1").refuses("number of seconds");
}

#[test]
fn every_command_runs_under_the_tuning_that_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my card.json");
    let tuning = Tuning { threads: 32, max_slots: 4, max_array_slots: 0, ..Tuning::HARDWARE };
    tuning.save(&file).unwrap();
    let commands = [
        ("--size 4K --rule sgd", "/0/tuning"),
        ("verify --case sgd/groups", "/tuning"),
        ("verify --all --case sgd/groups", "/0/tuning"),
        ("replay tests/traces/adam.safetensors", "/tuning"),
        ("tune --budget 0", "/tuning"),
    ];
    for (line, place) in commands {
        let report = run_with(&format!("{line} --json --tuning"), &[&file], &[]).json(0);
        assert_eq!(report.pointer(place), Some(&json!(tuning)), "{line}");
    }
    // Four bindings hold two tensors, so six take three dispatches after the one that prepares.
    let line =
        "bench --json --rule sgd --unchecked --size 96 --tensors 6 --layout separate --tuning";
    let row = &run_with(line, &[&file], &[]).json(0)[0];
    assert_eq!((&row["tuning"], &row["dispatches"]), (&json!(tuning), &json!(4)));
}

#[test]
fn verify_says_which_tuning_ran() {
    let software = run("adapters --json").json(0)[0]["software"] == true;
    let default =
        if software { "tuning: software; `--tuning hardware`" } else { "tuning: hardware" };
    assert!(run("verify --case sgd/groups").out.contains(default));
    let report = run("verify --case sgd/groups --tuning hardware --json").json(0);
    assert_eq!(
        (&report["tuning_name"], &report["tuning"]["threads"]),
        (&json!("hardware"), &json!(256))
    );
}

#[test]
fn a_bad_tuning_exits_with_2_and_names_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |key: &str, value| {
        let mut tuning = json!(Tuning::HARDWARE);
        tuning[key] = value;
        tuning.to_string()
    };
    let bad = [
        (with("treads", json!(64)), "unknown field `treads`"),
        (with("threads", json!(48)), "a power of two"),
        ("{}".into(), "missing field `threads`"),
        ("threads = 64".into(), "not a saved tuning"),
    ];
    for (text, words) in bad {
        std::fs::write(&file, text).unwrap();
        run_with("verify --all --tuning", &[file.path()], &[]).refuses(words);
    }
    run("bench --tuning hardwear").refuses("`hardware`, `software` or a file");
}

#[test]
fn a_model_can_be_a_hugging_face_folder_or_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, len: usize| {
        let data = vec![0; 2 * len];
        let tensor = TensorView::new(Dtype::BF16, vec![len], &data).unwrap();
        safetensors::serialize_to_file([(file, tensor)], None, &folder.path().join(file)).unwrap();
    };
    let params = |path: &Path| {
        run_with("--json --rule sgd --model", &[path], &[]).json(0)[0]["params"].clone()
    };
    run_with("bench --model", &[folder.path()], &[]).refuses("has no safetensors file");
    let shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    write(shards[0], 48);
    write(shards[1], 16);
    assert_eq!(params(folder.path()), 64);

    // Some folders hold the weights twice, and the index names one set.
    write("consolidated.safetensors", 64);
    let index = folder.path().join("model.safetensors.index.json");
    let map =
        json!({"metadata": {}, "weight_map": {"a": shards[0], "b": shards[1], "c": shards[1]}});
    std::fs::write(&index, map.to_string()).unwrap();
    assert_eq!([params(folder.path()), params(&index)], [64, 64]);
    std::fs::remove_file(folder.path().join(shards[1])).unwrap();
    run_with("bench --model", &[&index], &[]).refuses(shards[1]);
}

#[test]
fn an_error_exits_with_2_when_stderr_is_closed_or_full() {
    for line in ["replay nowhere.safetensors", "bench --size lots"] {
        let closed = std::io::pipe().unwrap().1.into();
        let full = cfg!(target_os = "linux").then(|| File::create("/dev/full").unwrap().into());
        for stderr in [closed].into_iter().chain::<Option<Stdio>>(full) {
            let mut command = Command::new(env!("CARGO_BIN_EXE_wgpu-optim"));
            let status = command.args(line.split(' ')).stderr(stderr).status().unwrap();
            assert_eq!(status.code(), Some(2), "{line}");
        }
    }
}

/// The child reads its tuning from a named pipe that never ends, so it cannot finish by itself.
#[cfg(unix)]
#[test]
fn verify_all_ends_its_child_when_it_is_interrupted_or_killed() {
    use std::io::Write;

    for signal in ["-TERM", "-KILL"] {
        let folder = tempfile::tempdir().unwrap();
        let [path, next] = ["tuning", "next"].map(|name| folder.path().join(name));
        assert!(Command::new("mkfifo").args([&path, &next]).status().unwrap().success());
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgpu-optim"));
        let mut parent = command.args(["verify", "--all", "--tuning"]).arg(&path).spawn().unwrap();
        // Opening a pipe waits for its reader: first the parent, and then the child.
        let mut to_parent = File::create(&path).unwrap();
        std::fs::rename(&next, &path).unwrap();
        write!(to_parent, "{}", json!(Tuning::HARDWARE)).unwrap();
        drop(to_parent);
        let mut to_child = File::create(&path).unwrap();

        let kill = format!("kill {signal} {}", parent.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(!parent.wait().unwrap().success());
        let ended = (0..6000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            to_child.write_all(b" ").is_err()
        });
        assert!(ended, "the child outlived a parent that got {signal}");
    }
}

#[test]
fn bad_arguments_exit_with_2() {
    run("bench --size lots").refuses("such as 16777216");
    run("bench --size 2^50").refuses("of memory");
    run("--size 2^50").refuses("of memory");
    run("bench --rule muon").refuses("there are adadelta, adam");
    run("bench --clip --unchecked").refuses("--unchecked");
    run("bench --size 4 --tensors 5").refuses("--tensors");
    run("bench --weights f16").refuses("f32, bf16");
    run("bench --model gpt5").refuses("gpt2, resnet50");
}
