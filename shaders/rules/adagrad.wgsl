// AdaGrad (Duchi, Hazan and Singer, 2011). The sum stops short of overflow.
fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>) {
    h.slowdown = 1.0 + (h.t - 1.0) * h.lr_decay;
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.sum = min(state.sum + x.g * x.g, vec4f(0x1.cp127f));
    return x.lr / h.slowdown * (x.g / (sqrt(state.sum) + h.eps));
}
