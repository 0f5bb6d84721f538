//! A lost device, a failed allocation and a failed save end in a clear error.

use std::time::Duration;

use wgpu_optim::*;

use crate::harness::*;

fn on_own_device(len: u64) -> (Gpu, Optimizer<Adam>, Param) {
    let gpu = own_gpu(wgpu::Limits::default());
    let optimizer = adam().tensor("w", len).build(&gpu.device, &gpu.queue).unwrap();
    let [weights, grad] = [(); 2].map(|()| gpu.alloc(Dtype::F32, len).unwrap());
    gpu.write(&grad, &vec![1.0; len as usize]).block_on().unwrap();
    (gpu, optimizer, Param::new("w", weights, grad))
}

#[test]
fn nothing_that_waits_succeeds_on_a_lost_device() {
    let (gpu, mut optimizer, param) = on_own_device(4);
    let bindings = optimizer.bind([param.clone()]).unwrap();
    gpu.device.destroy();
    // wgpu drops work on a lost device in silence, and a step does not wait to find out.
    _ = optimizer.step(&bindings);
    let outcomes = [
        gpu.read(param.weights()).block_on().map(drop),
        gpu.write(param.weights(), &[1.0; 4]).block_on(),
        optimizer.report().block_on().map(drop),
        optimizer.read_state("w").block_on().map(drop),
        optimizer.bind([param]).map(drop),
        adam().tensor("w", 1).build(&gpu.device, &gpu.queue).map(drop),
    ];
    assert!(
        outcomes.iter().all(|outcome| matches!(outcome, Err(Error::DeviceLost))),
        "{outcomes:?}"
    );
}

#[test]
fn a_device_lost_during_steps_ends_them_with_an_error() {
    for delay in [0, 2, 10] {
        let (gpu, mut optimizer, param) = on_own_device(1_000_000);
        let bindings = optimizer.bind([param.clone()]).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(delay));
                gpu.device.destroy();
            });
            for steps in (3..).step_by(3) {
                let stepped = (0..3).try_for_each(|_| optimizer.step(&bindings).map(drop));
                match stepped.and_then(|()| gpu.read(param.weights()).block_on()) {
                    Ok(weights) => approx::assert_relative_eq!(
                        weights[999_999],
                        -0.1 * steps as f32,
                        max_relative = 1e-4
                    ),
                    Err(error) => {
                        assert!(matches!(error, Error::DeviceLost), "{error}");
                        break;
                    }
                }
            }
        });
    }
}

#[test]
fn a_device_lost_during_a_readback_or_a_save_gives_no_zeros() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    for delay in [0, 2, 10, 40] {
        let (gpu, mut optimizer, param) = on_own_device(5_000_000);
        optimizer.step(&optimizer.bind([param.clone()]).unwrap()).unwrap();
        optimizer.save(&path).block_on().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(delay));
                gpu.device.destroy();
            });
            let lost = loop {
                match optimizer
                    .save(&path)
                    .block_on()
                    .and_then(|()| gpu.read(param.grad()).block_on())
                {
                    Ok(values) => assert!(values.iter().all(|&value| value == 1.0)),
                    Err(error) => break error,
                }
            };
            assert!(matches!(lost, Error::DeviceLost), "{lost}");
        });
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
        let state = load(&path, 5_000_000);
        assert!(state.step == 1 && state.moments[0].iter().all(|&m| m == 0.1));
    }
}

fn load(path: &std::path::Path, len: u64) -> TensorState {
    let loaded =
        Checkpoint::open(path).unwrap().load::<Adam>([("w", len)], &gpu().device, &gpu().queue);
    loaded.block_on().unwrap().read_state("w").block_on().unwrap()
}

/// Software adapters allocate from the address space, so that is limited too.
#[cfg(target_os = "linux")]
#[test]
fn a_failed_allocation_is_an_error_and_harms_nothing() {
    if child_argument().is_none() {
        let software = gpu().device.adapter_info().device_type == wgpu::DeviceType::Cpu;
        let limit = if software { "ulimit -v 16000000" } else { "" };
        return assert_child_passes(child(
            "faults::a_failed_allocation_is_an_error_and_harms_nothing",
            "",
            limit,
        ));
    }
    let mut run = Run::new(adam().tensor("w", 1));
    run.step(&[("w", &[1.0])]);
    let error = build(adam().tensor("huge", 1 << 38)).err();
    assert!(matches!(error, Some(Error::OutOfMemory(_))), "{error:?}");
    assert_refused(Reference::new(adam().tensor("huge", 1 << 38)), &["`huge`", "memory"]);
    let added = run.optimizer.add_tensor("huge", 1 << 38, 0).err();
    assert!(matches!(added, Some(Error::OutOfMemory(_))), "{added:?}");
    run.step(&[("w", &[1.0])]);
    assert_close(&run.weights("w"), &[0.8]);

    let mut run = Run::new(adam().tensor("w", [1, 1 << 16]));
    run.step(&[("w", &[1.0; 1 << 16])]);
    let (before, sources) = (run.state("w"), gpu().alloc(Dtype::U32, 1 << 22).unwrap());
    let remapped = run.optimizer.record_remap(&mut encoder(), "w", &sources).err();
    assert!(matches!(remapped, Some(Error::OutOfMemory(_))), "{remapped:?}");
    assert!(run.state("w") == before);
    run.step(&[("w", &[1.0; 1 << 16])]);
    assert_close(&run.weights("w")[..1], &[0.8]);
}

/// The file size limit either kills the process or, with its signal ignored, fails the write as a full disk does.
#[cfg(unix)]
#[test]
fn a_save_that_is_killed_or_runs_out_of_room_leaves_the_old_file() {
    const TEST: &str = "faults::a_save_that_is_killed_or_runs_out_of_room_leaves_the_old_file";
    if let Some(path) = child_argument() {
        // Newer lavapipe keeps its memory in a file, which the limit would stop too.
        let (device, queue) = wgpu::Device::noop(&Default::default());
        let optimizer = adam().tensor("w", 4_000_000).build(&device, &queue).unwrap();
        println!("saving");
        return assert_refused(optimizer.save(&path).block_on(), &[&path, "too large"]);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    assert_steps(adam(), &[&[1.0]], &[0.9]).optimizer.save(&path).block_on().unwrap();
    assert_child_passes(child(TEST, &path, "trap '' XFSZ; ulimit -f 20000"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    let killed = child(TEST, &path, "ulimit -c 0; ulimit -f 20000").output().unwrap();
    assert!(
        killed.status.code().is_none()
            && String::from_utf8_lossy(&killed.stdout).contains("saving")
    );
    assert_eq!(load(&path, 1).step, 1);

    // The next save removes what the killed one left.
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
    build(adam()).unwrap().save(&path).block_on().unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_save_onto_a_link_replaces_its_target_and_keeps_its_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
    std::fs::write(&target, "old").unwrap();
    std::fs::set_permissions(&target, std::fs::Permissions::from_mode(0o600)).unwrap();
    symlink("target", &link).unwrap();
    assert_steps(adam(), &[&[1.0]], &[0.9]).optimizer.save(&link).block_on().unwrap();
    assert!(link.is_symlink());
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(load(&target, 1).step, 1);
}

#[test]
fn a_buffer_of_another_instance_or_a_queue_of_another_device_is_refused() {
    let [own, other] = [(); 2].map(|()| {
        let (device, queue) = wgpu::Device::noop(&Default::default());
        Gpu { device, queue }
    });
    let optimizer = adam().tensor("w", 4).build(&own.device, &own.queue).unwrap();
    // Ids count up in each instance, so some of these share theirs with a buffer of ours.
    let views = |gpu: &Gpu| [(); 9].map(|()| gpu.alloc(Dtype::F32, 4).unwrap());
    let (ours, theirs) = (views(&own), views(&other));
    for foreign in theirs {
        assert_refused(optimizer.bind([("w", foreign, ours[0].clone())]), &["another device"]);
    }
    let second = own_gpu(wgpu::Limits::default());
    assert_refused(adam().build(&gpu().device, &second.queue), &["queue", "another device"]);
    assert_refused(adam().build(&own.device, &other.queue), &["queue", "another device"]);
}
