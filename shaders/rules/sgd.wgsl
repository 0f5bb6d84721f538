// Plain gradient descent.
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    return g;
}
