// AdaGrad (Duchi, Hazan and Singer, 2011). The sum stops short of overflow.
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.sum = min(state.sum + g * g, vec4f(0x1.cp127f));
    return g / (sqrt(state.sum) + h.eps);
}
