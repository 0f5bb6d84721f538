// Each thread has whole q8 blocks, so there is nothing to combine. walk/lockstep.wgsl has the other form.
fn block_max(own: vec4u) -> vec4u {
    return own;
}
