// Gradient descent with heavy-ball or Nesterov momentum.
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    let b = h.momentum * state.momentum_buffer + g;
    state.momentum_buffer = b;
    return select(b, g + h.momentum * b, h.nesterov);
}
