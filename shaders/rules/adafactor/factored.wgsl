// For matrices, V is the product of a value for the row and one for the column.
fn update_line(old: f32, mean_square: f32, h: Hyper) -> f32 {
    return (1.0 - h.gain) * old + h.gain * mean_square;
}

// The roots are taken apart because the product can overflow.
fn adafactor_root(x: Element, state: State, h: Hyper) -> vec4f {
    return sqrt(x.row) * inverseSqrt(max(x.row_mean, vec4f(h.eps1))) * sqrt(x.column);
}

fn reduce(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    return adafactor_direction(x, *state, h);
}
