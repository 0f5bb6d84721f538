// Adafactor (Shazeer and Stern, 2018). The root of V comes from factored.wgsl or full.wgsl.
fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>) {
    h.gain = select(pow(h.t, h.beta2_decay), 1.0, h.t == 1.0);
}

fn adafactor_direction(x: Element, state: State, h: Hyper) -> vec4f {
    return x.g / max(adafactor_root(x, state, h), vec4f(h.eps1));
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let root_len = sqrt(h.len);
    let size = max(h.eps2, x.weight_norm / root_len) * min(x.lr, vec4f(inverseSqrt(h.t)));
    return size / max(1.0, x.norm / root_len / h.d) * adafactor_direction(x, *state, h);
}
