// AdaDelta (Zeiler, 2012).
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let s = average(state.square_avg, x.g * x.g, h.rho);
    let d = x.g * inverseSqrt(s + h.eps) * sqrt(state.acc_delta + h.eps);
    let u = average(state.acc_delta, d * d, h.rho);
    *state = State(s, u);
    return x.lr * d;
}
