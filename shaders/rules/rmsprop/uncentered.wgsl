// RMSProp (Tieleman and Hinton, 2012) divides by the root of the mean square.
fn rmsprop_variance(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.square_avg = average(state.square_avg, g * g, h.rho);
    return state.square_avg;
}
