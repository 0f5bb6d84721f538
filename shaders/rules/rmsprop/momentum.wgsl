fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let d = x.g / (sqrt(rmsprop_variance(x.g, state, h)) + h.eps);
    state.momentum_buffer = h.momentum * state.momentum_buffer + d;
    return x.lr * state.momentum_buffer;
}
