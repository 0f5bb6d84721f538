// RAdam (Liu et al., 2020): Adam once its second moment has enough samples, and momentum before.

// coth(y) − 1/y for y up to 1, as a continued fraction.
fn radam_langevin(y: f32) -> f32 {
    return y / (3.0 + y * y / (5.0 + y * y / (7.0 + y * y / (9.0 + y * y / 11.0))));
}

fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>) {
    let limit = 2.0 / h.beta2.gain - 1.0;
    // While βᵗ is near 1 the paper's ρ cancels. With a = −½ ln β, it equals t + L(a) − t·L(ta).
    let a = -0.5 * h.beta2.log;
    let early = h.t + (radam_langevin(a) - h.t * radam_langevin(min(h.t * a, 1.0)));
    let late = limit - 2.0 * h.t * exp(max(h.t * h.beta2.log, -80.0)) * h.beta2.debias;
    let rho = select(late, early, h.t * a < 1.0);
    if rho > 5.0 {
        let r2 = (rho - 4.0) / (limit - 4.0) * ((rho - 2.0) / (limit - 2.0)) * (limit / rho);
        h.rectifier = sqrt(r2) / h.beta2.root_debias;
    }
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    *state = State(m, v);
    let adaptive = select(vec4f(1.0), h.rectifier / (sqrt(v) + h.eps), h.rectifier > 0.0);
    return x.lr * (m * h.beta1.debias * adaptive);
}
