//! Steps over the rows that Burn tensors select.

use burn::module::ParamId;
use burn::tensor::{Device, IntDType, Tensor};
use wgpu_optim::{Adafactor, Adam, Blocking, Config, Rows, SkipReason, WeightDecay};
use wgpu_optim_burn::SelectedRows;

use crate::cloud::{Cloud, LR, NAMES, Twins, ints};
use crate::mlp::wave;
use crate::{shared, values};

/// With decay and clipping, which both must leave out the other rows.
fn adam() -> Config<Adam> {
    Config::new(Adam::default()).weight_decay(WeightDecay::Decoupled(0.5)).clip_norm(0.5)
}

fn gather(grad: &[f32], columns: usize, rows: &[u32]) -> Vec<f32> {
    rows.iter().flat_map(|&row| &grad[row as usize * columns..][..columns]).copied().collect()
}

#[test]
fn masks_of_bools_and_of_ints_follow_the_reference() {
    let shared = shared();
    let mut twins = Twins::new(&shared, adam()).steps(0..1);
    for (step, mask) in [(1, [0, 7, 0, -1, 1]), (2, [1, 1, 0, 0, 0]), (3, [0; 5])] {
        let (cloud, (mut grads, host)) = (&twins.cloud, twins.cloud.grads(step));
        let on_device = ints(&mask, &shared.device);
        let hidden = on_device.clone().equal_elem(0).without_autodiff();
        let poisoned = grads.remove::<1>(cloud.opacities.id).unwrap().mask_fill(hidden, f32::NAN);
        grads.register(cloud.opacities.id, poisoned);
        let visible = SelectedRows::mask(on_device.clone().not_equal_elem(0));
        let rows = [
            (cloud.means.id, visible.clone()),
            (cloud.colors.id, SelectedRows::int_mask(on_device)),
            (cloud.opacities.id, visible),
        ];
        twins.cloud = twins.optimizer.step_rows(LR, twins.cloud, grads, rows);
        assert_eq!(twins.optimizer.copies().weights, 0);

        let mask = mask.map(i32::cast_unsigned);
        let host =
            NAMES.into_iter().zip(&host).map(|(name, grad)| (name, &grad[..], Rows::Mask(&mask)));
        assert!(!twins.reference.step_rows(host).unwrap().skipped);
        twins.assert_agree();
    }
}

#[test]
fn lists_follow_the_reference_beside_a_dense_parameter() {
    let shared = shared();
    let (mut twins, device) = (Twins::new(&shared, adam()).steps(0..1), &shared.device);
    // Indices past the count may be anything. A full list is where the two gradients could be confused.
    let lists: [(&[i32], _); 4] =
        [(&[4, 0, 2], None), (&[3, 1, -9, 70], Some(2)), (&[4, 3, 0, 1, 2], None), (&[], None)];
    for (step, (list, count)) in (1..).zip(lists) {
        let (cloud, (mut grads, host)) = (&twins.cloud, twins.cloud.grads(step));
        let compact = wave(step, [list.len(), 2, 4], device).inner();
        grads.register(cloud.colors.id, compact.clone());
        let counted = || count.map(|count| ints(&[count], device));
        let rows = [
            (cloud.means.id, SelectedRows::list(ints(list, device), counted())),
            (cloud.colors.id, SelectedRows::compact_list(ints(list, device), counted())),
        ];
        twins.cloud = twins.optimizer.step_rows(LR, twins.cloud, grads, rows);

        let used = count.map_or(list.len(), |count| count as usize);
        let list: Vec<_> = list[..used].iter().map(|row| row.cast_unsigned()).collect();
        let compact: Vec<f32> = compact.into_data().iter().take(8 * used).collect();
        let grads = [
            ("means", &gather(&host[0], 3, &list)[..], Rows::List(&list)),
            ("colors", &compact[..], Rows::List(&list)),
            ("opacities", &host[2][..], Rows::All),
        ];
        twins.reference.step_rows(grads).unwrap();
        twins.assert_agree();
    }
}

#[test]
fn a_bad_list_skips_the_step() {
    let shared = shared();
    let mut cloud = Cloud::new(&shared.device);
    let (before, mut optimizer) = (values(&cloud), shared.fused(adam(), &cloud));
    let list = |rows: &[i32]| ints(rows, &shared.device);
    for (indices, reason) in [
        (list(&[1, 1]), SkipReason::RepeatedRow),
        (list(&[0, 5]), SkipReason::RowOutOfRange),
        (list(&[-1, 2]), SkipReason::RowOutOfRange),
        (list(&[1, 5]).cast(IntDType::U32), SkipReason::RowOutOfRange),
    ] {
        let (grads, rows) =
            (cloud.grads(0).0, [(cloud.means.id, SelectedRows::list(indices, None))]);
        cloud = optimizer.step_rows(LR, cloud, grads, rows);
        assert_eq!(optimizer.inner().report().block_on().unwrap().skip_reason, Some(reason));
        assert_eq!(values(&cloud), before);
    }
}

#[test]
fn a_selection_that_does_not_fit_is_refused_and_loses_nothing() {
    let shared = shared();
    let mut twins = Twins::new(&shared, adam());
    let (id, ones) = (twins.cloud.means.id, |len| ints(&vec![1; len], &shared.device));
    let mask = |len| SelectedRows::int_mask(ones(len));
    let on_host = || Tensor::ones([5], &Device::flex());
    for (rows, words) in [
        (vec![(id, mask(4))], "has 4 elements, but must have 5"),
        (vec![(id, mask(5)), (id, mask(5))], "selected twice"),
        (vec![(ParamId::new(), mask(5))], "no float parameter"),
        (vec![(id, SelectedRows::compact_list(ones(2), None))], "must have [2, 3]"),
        (vec![(id, SelectedRows::list(ones(1), Some(ones(2))))], "must have 1"),
        (vec![(id, SelectedRows::int_mask(on_host()))], "one wgpu device"),
        (vec![(id, SelectedRows::list(on_host(), None))], "one wgpu device"),
    ] {
        let grads = twins.cloud.grads(0).0;
        let refused = twins.optimizer.try_step_rows(LR, twins.cloud, grads, rows).unwrap_err();
        assert!(refused.error.to_string().contains(words), "{}", refused.error);
        twins.cloud = refused.module;
    }
    let cloud = twins.steps(0..1).cloud;

    let (grads, mut factored) =
        (cloud.grads(0).0, shared.fused(Config::new(Adafactor::default()), &cloud));
    let refused = factored.try_step_rows(LR, cloud, grads, [(id, mask(5))]).unwrap_err();
    assert!(refused.error.to_string().contains("`means`"));
}
