//! The workloads of `wgpu-optim bench` under criterion, from submission to completion.

#[path = "../src/bin/wgpu-optim/bench/workload.rs"]
#[expect(dead_code, reason = "the command uses more of it")]
mod workload;

use std::cell::LazyCell;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wgpu_optim::{Blocking, Dtype, Gpu, StateFormat, wgpu};
use workload::{Layout, Workload};

fn workloads(rule: &str) -> [(&'static str, Workload); 7] {
    let flat = Workload::new(rule.parse().expect("it is built in"), vec![1 << 24]);
    let bare = Workload { checked: false, ..flat.clone() };
    let small = |layout| Workload { lens: vec![4096; 200], layout, clip: true, ..flat.clone() };
    [
        ("bare", bare.clone()),
        ("checked", flat.clone()),
        ("clipped", Workload { clip: true, ..flat.clone() }),
        (
            "bare-bf16-q8",
            Workload { weights: Dtype::Bf16, grads: Dtype::Bf16, state: StateFormat::Q8, ..bare },
        ),
        ("200-packed", small(Layout::Packed)),
        ("200-separate", small(Layout::Separate)),
        ("200-pooled", small(Layout::Pooled)),
    ]
}

fn steps(criterion: &mut Criterion) {
    let gpu = Gpu::open().block_on().expect("an adapter");
    println!("{}", gpu.device.adapter_info().name);
    for rule in ["adadelta", "adam", "yogi"] {
        let mut group = criterion.benchmark_group(rule);
        for (name, workload) in workloads(rule) {
            let mut rig = LazyCell::new(|| workload.build_random(&gpu).expect("it fits"));
            group.sample_size(10).throughput(Throughput::Elements(workload.params()));
            group.bench_function(name, |bencher| {
                let rig = &mut *rig;
                bencher.iter(|| {
                    rig.optimizer.step(&rig.bindings).expect("a step");
                    gpu.device.poll(wgpu::PollType::wait_indefinitely()).expect("a live device");
                });
                rig.check_no_skips().expect("real steps");
            });
        }
    }
}

criterion_group!(benches, steps);
criterion_main!(benches);
