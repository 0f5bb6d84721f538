// AdaDelta (Zeiler, 2012).
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    let s = average(state.square_avg, g * g, h.rho);
    let d = g * inverseSqrt(s + h.eps) * sqrt(state.acc_delta + h.eps);
    let u = average(state.acc_delta, d * d, h.rho);
    *state = State(s, u);
    return d;
}
