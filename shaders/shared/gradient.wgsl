// From stored values to those that a rule sees.

// A weight that is not finite, such as one of an attention mask, is not decayed or counted in a norm.
// The limit is the largest f32. It comes from the table, so that no compiler assumes the test away.
fn finite_or_zero(tile: Tile, bits: vec4u) -> vec4f {
    let p = bitcast<vec4f>(bits);
    return select(vec4f(), p, abs(p) <= vec4f(bitcast<f32>(tile.params.ones & 0x7f7fffffu)));
}

// Unscaled, clipped, negated to maximize, and with L2 decay.
fn rule_gradient(tile: Tile, params: StepParams, stored: vec4u, p: vec4f) -> vec4f {
    // The product of the two factors can underflow. A zero that the compiler cannot see keeps them apart.
    let zero = bitcast<f32>(~tile.params.ones);
    var g = (bitcast<vec4f>(stored) * params.prescale + zero) * params.factor;
    if CLIP == CLIP_VALUE {
        g = clamp(g, vec4f(-params.bound), vec4f(params.bound));
    }
    return g + params.l2 * p;
}
