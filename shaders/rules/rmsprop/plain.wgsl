fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    return x.lr * (x.g / (sqrt(rmsprop_variance(x.g, state, h)) + h.eps));
}
