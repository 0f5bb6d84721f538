//! The workloads of `wgpu-optim bench` under criterion, from submission to completion.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wgpu_optim::bench::{Layout, Step, Workload};
use wgpu_optim::{AnyRule, Blocking, Gpu, wgpu};

fn workloads(rule: &str) -> [(&'static str, Workload); 7] {
    let rule: AnyRule = rule.parse().expect("it is built in");
    let flat = |step| Workload::new(rule, vec![1 << 24], step);
    let small = |layout| Workload::new(rule, vec![4096; 200], Step { layout, ..Step::CLIPPED });
    [
        ("bare", flat(Step::BARE)),
        ("checked", flat(Step::CHECKED)),
        ("clipped", flat(Step::CLIPPED)),
        ("bare-bf16-q8", flat(Step::COMPACT)),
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
            let mut rig =
                LazyCell::new(|| workload.build_random(&gpu).block_on().expect("it fits"));
            group.sample_size(10).throughput(Throughput::Elements(workload.params()));
            group.bench_function(name, |bencher| {
                let rig = &mut *rig;
                bencher.iter(|| {
                    rig.optimizer.step(&rig.bindings).expect("a step");
                    gpu.device.poll(wgpu::PollType::wait_indefinitely()).expect("a live device");
                });
                rig.check_no_skips().block_on().expect("real steps");
            });
        }
    }
}

criterion_group!(benches, steps);
criterion_main!(benches);
