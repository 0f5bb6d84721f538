// Gradient descent with heavy-ball or Nesterov momentum.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let b = h.momentum * state.momentum_buffer + select(1.0 - h.dampening, 1.0, h.t == 1.0) * x.g;
    state.momentum_buffer = b;
    return x.lr * select(b, x.g + h.momentum * b, h.nesterov);
}
