//! Cutting and batching, at sizes that no device here could hold.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::batch::{Batch, batch};
use super::cut::Cutter;
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::Pass;
use crate::program::span::{BufferId, ByRole, Role, Span};
use crate::program::state::placement::{Page, Segment};
use crate::spec::dtype::Dtype;
use crate::spec::limits::Limits;
use crate::spec::options::Options;
use crate::spec::tuning::Tuning;

const DEFAULT_LIMITS: Limits = Limits {
    max_buffer_size: 256 << 20,
    max_storage_buffer_binding_size: 128 << 20,
    max_storage_buffers_per_shader_stage: 8,
    max_binding_array_elements_per_shader_stage: 0,
    min_storage_buffer_offset_alignment: 256,
    min_uniform_buffer_offset_alignment: 256,
    max_compute_invocations_per_workgroup: 256,
    max_compute_workgroup_size_x: 256,
    max_compute_workgroup_storage_size: 16384,
    max_compute_workgroups_per_dimension: 65535,
};

fn options(limits: Limits, tuning: Tuning) -> KernelOptions {
    KernelOptions::new(Options::default(), tuning, [limits; 2], false, false).unwrap()
}

/// A tensor's spans, from a buffer, a start and a type for each of its first roles.
fn tensor(len: u64, views: &[(usize, u64, Dtype)]) -> ByRole<Span> {
    let span = |&(buffer, start, dtype)| Span { buffer: BufferId::View(buffer), start, len, dtype };
    std::array::from_fn(|role| views.get(role).map(span))
}

fn len(spans: &ByRole<Span>) -> u64 {
    spans[0].unwrap().len
}

fn plan(tensors: &[ByRole<Span>], options: &KernelOptions) -> Vec<Batch> {
    let mut chunks = Vec::new();
    for (index, spans) in tensors.iter().enumerate() {
        let whole = Segment { page: Page::default(), offset: 0, elements: 0..len(spans) };
        Cutter::new(options, index, Pass::Update, *spans).flat(&[whole], &mut chunks);
    }
    batch(options, chunks).unwrap()
}

fn assert_sound(tensors: &[ByRole<Span>], options: &KernelOptions) {
    let batches = plan(tensors, options);
    for batch in &batches {
        let variant = batch.variant();
        assert!(batch.ranges.len() <= options.listed_ranges(variant).unwrap());
        assert!(batch.tiles <= options.max_tiles());
        assert_eq!(batch.tiles, batch.chunks.iter().map(|chunk| chunk.tiles).sum::<u64>());
        for (index, a) in batch.ranges.iter().enumerate() {
            assert_eq!((a.bytes.start % options.alignment(), a.bytes.end % 4), (0, 0));
            assert!(a.bytes.end - a.bytes.start <= options.range_bytes());
            for b in batch.ranges[..index].iter().filter(|b| b.buffer == a.buffer) {
                assert!(a.bytes.end <= b.bytes.start || b.bytes.end <= a.bytes.start);
            }
        }
        for chunk in &batch.chunks {
            assert_eq!((&chunk.variant, chunk.first % options.unit(variant)), (variant, 0));
            assert!(!variant.vectorized || chunk.len % options.unit(variant) == 0);
            assert_eq!(chunk.tiles, chunk.len.div_ceil(options.tile(variant)));
            for (role, span) in Role::each(&chunk.spans) {
                let at = Batch::locate(&batch.ranges, span);
                let (range, offset) = (&batch.ranges[at.binding as usize], u64::from(at.offset));
                assert_eq!(range.bytes.start + offset * span.dtype.size(), span.start);
                assert_eq!(span.start % (4 * options.access(variant, role).words()), 0);
                assert!(range.has(role) && span.bytes().end <= range.bytes.end);
                let whole = tensors[chunk.tensor][role as usize].unwrap();
                assert_eq!(*span, whole.slice(chunk.first..chunk.first + chunk.len));
            }
        }
    }
    let mut chunks: Vec<_> = batches.iter().flat_map(|batch| &batch.chunks).collect();
    chunks.sort_by_key(|chunk| chunk.first);
    let mut covered = vec![0; tensors.len()];
    for chunk in chunks {
        assert_eq!((chunk.first, chunk.state), (covered[chunk.tensor], chunk.first));
        covered[chunk.tensor] += chunk.len;
    }
    assert_eq!(covered, tensors.iter().map(len).collect::<Vec<_>>());
}

#[test]
fn lengths_past_32_bits_are_covered_once() {
    use Dtype::{Bf16, F32};
    for len in [(1 << 30) + 1, (1 << 31) + 1, (1 << 32) + 1, (1 << 33) + 5] {
        for max_storage_buffer_binding_size in [128 << 20, (1 << 31) - 4, u32::MAX.into()] {
            let limits = Limits { max_storage_buffer_binding_size, ..DEFAULT_LIMITS };
            let options = options(limits, Tuning::HARDWARE);
            assert_sound(&[tensor(len, &[(0, 0, F32), (1, 0, F32)])], &options);
            assert_sound(&[tensor(len, &[(0, 4, F32), (0, 4 + 4 * len, Bf16)])], &options);
        }
    }
}

#[test]
fn packed_tensors_take_one_dispatch_however_many() {
    for count in [1, 100, 100_000] {
        let packed = |i: u64| tensor(64, &[(0, 256 * i, Dtype::F32), (1, 256 * i, Dtype::F32)]);
        let tensors: Vec<_> = (0..count).map(packed).collect();
        assert_eq!(plan(&tensors, &options(DEFAULT_LIMITS, Tuning::HARDWARE)).len(), 1);
    }
}

#[test]
fn separate_buffers_fill_the_bindings() {
    let own = |i: usize| {
        tensor(4096, &[(i + 1, 0, Dtype::F32), (0, 16384 * (199 - i as u64), Dtype::F32)])
    };
    let tensors: Vec<_> = (0..200).map(own).collect();
    // Beside the table and the gradients' buffer, six bindings are left for weights.
    assert_eq!(plan(&tensors, &options(DEFAULT_LIMITS, Tuning::HARDWARE)).len(), 34);
}

prop_compose! {
    fn any_options()(
        (threads, block) in (select(vec![1, 8, 256]), select(vec![4, 8, 16])),
        (update_rounds, coalesce) in (1u32..9, any::<bool>()),
        max_compute_workgroups_per_dimension in select(vec![1, 3, 65535]),
        max_storage_buffers_per_shader_stage in 5u32..10,
        spare in select(vec![0, 100, 5000, 1 << 27]),
        min_storage_buffer_offset_alignment in select(vec![16, 32, 256]),
        gather_below in select(vec![0, 5000, u64::MAX]),
    ) -> KernelOptions {
        let least = 4 * (u64::from(min_storage_buffer_offset_alignment) + 68);
        let limits = Limits {
            max_storage_buffer_binding_size: least + spare,
            max_compute_workgroups_per_dimension,
            max_storage_buffers_per_shader_stage,
            min_storage_buffer_offset_alignment,
            ..DEFAULT_LIMITS
        };
        options(limits, Tuning { threads, block, update_rounds, coalesce, gather_below, ..Tuning::HARDWARE })
    }
}

prop_compose! {
    /// Views dealt out to a few buffers, with gaps of none, a word or many.
    fn layouts()(
        dtypes in prop::collection::vec(select(vec![Dtype::Bf16, Dtype::F32]), 1..=4),
        buffers in 1usize..12,
        tensors in prop::collection::vec(
            (
                prop_oneof![0u64..40, 0u64..3000, 16_000u64..20_000],
                prop::array::uniform4((0usize..12, select(vec![4u64, 16, 4096]))),
            ),
            0..12,
        ),
    ) -> Vec<ByRole<Span>> {
        let mut ends = vec![0u64; buffers];
        let places = tensors.into_iter().map(|(len, homes)| {
            let views = dtypes.iter().zip(homes).map(|(&dtype, (buffer, alignment))| {
                let start = ends[buffer % buffers].next_multiple_of(alignment);
                ends[buffer % buffers] = start + len * dtype.size();
                (buffer % buffers, start, dtype)
            });
            tensor(len, &views.collect::<Vec<_>>())
        });
        places.collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_layout_is_covered_once_by_disjoint_ranges(tensors in layouts(), options in any_options()) {
        assert_sound(&tensors, &options);
    }
}
