// For vectors, V is stored whole.
fn adafactor_root(x: Element, state: State, h: Hyper) -> vec4f {
    return sqrt(state.variance);
}

fn reduce(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.variance = (1.0 - h.gain) * state.variance + h.gain * (x.g * x.g);
    return adafactor_direction(x, *state, h);
}
