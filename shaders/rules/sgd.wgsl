// Plain gradient descent.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    return x.lr * x.g;
}
