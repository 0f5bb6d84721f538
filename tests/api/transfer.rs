//! Allocation, upload and readback.

use wgpu_optim::*;

use crate::harness::*;

#[test]
fn values_larger_than_a_piece_come_back_whole() {
    let values: Vec<_> = (0..5_000_003).map(|index| index as f32).collect();
    assert!(read(&upload(Dtype::F32, &values)) == values);
}

#[test]
fn many_views_of_mixed_types_come_back_in_order() {
    let shapes =
        (0..300).map(|index| ([Dtype::F32, Dtype::F16, Dtype::Bf16][index % 3], index as u64 % 7));
    let views = gpu().alloc_packed(shapes).unwrap();
    let values: Vec<_> = views
        .iter()
        .zip(0..)
        .map(|(view, index)| vec![(index % 200) as f32; view.len as usize])
        .collect();
    gpu().write_all(views.iter().zip(&values)).block_on().unwrap();
    assert_eq!(gpu().read_all(&views).block_on().unwrap(), values);
}

#[test]
fn writing_half_a_word_keeps_the_other_half() {
    let whole = upload(Dtype::F16, &[1.0, 2.0, 3.0, 4.0]);
    write(&whole.slice(0..3).unwrap(), &[5.0, 6.0, 7.0]);
    assert_eq!(read(&whole), [5.0, 6.0, 7.0, 4.0]);
}

#[test]
fn packed_buffers_stay_under_2_gib_where_the_device_offers_more() {
    let limits = wgpu::Limits { max_buffer_size: 3 << 30, ..Default::default() };
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = wgpu::Backends::NOOP;
    descriptor.backend_options.noop.enable = true;
    descriptor.backend_options.noop.limits = Some(limits.clone());
    let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).block_on();
    let gpu = Gpu::open_adapter(&adapter.unwrap(), limits).block_on().unwrap();
    let views = gpu.alloc_packed([(Dtype::F32, 1 << 28); 2]).unwrap();
    assert!(views.iter().all(|view| view.buffer.size() == 1 << 30));
}

#[test]
fn packed_views_spill_into_further_buffers() {
    let small = own_gpu(wgpu::Limits { max_buffer_size: 4096, ..Default::default() });
    let views =
        small.alloc_packed([(Dtype::F32, 600), (Dtype::F32, 400), (Dtype::F32, 1024)]).unwrap();
    assert!(views[0].buffer == views[1].buffer && views[1].buffer != views[2].buffer);
    small
        .write_all(views.iter().map(|view| (view, vec![view.len as f32; view.len as usize])))
        .block_on()
        .unwrap();
    assert_eq!(
        small.read_all(&views).block_on().unwrap(),
        [vec![600.0; 600], vec![400.0; 400], vec![1024.0; 1024]]
    );
    assert_refused(small.alloc(Dtype::F32, 1025), &["max_buffer_size", "4100", "4096"]);
    assert_refused(small.alloc_packed([(Dtype::F32, u64::MAX)]), &["max_buffer_size"]);
}

#[test]
fn a_bad_write_changes_no_view() {
    let (good, bad) = (upload(Dtype::F32, &[1.0]), upload(Dtype::F32, &[1.0]));
    let writes = [(&good, &[2.0][..]), (&bad, &[2.0, 2.0][..])];
    assert_refused(gpu().write_all(writes).block_on(), &["1 elements", "2 were given"]);
    assert_eq!(read(&good), [1.0]);
    assert_refused(gpu().read(&View { len: 2, ..good.clone() }).block_on(), &["past the end"]);
    assert_refused(good.slice(0..2), &["0..2"]);
}
