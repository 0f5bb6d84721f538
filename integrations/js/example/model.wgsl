// y = sum of output[j] * tanh(hidden[j].x * x + hidden[j].y), fitted to a curve on [-1, 1].

const UNITS = 32u;
const SAMPLES = 64u;

@group(0) @binding(0) var<storage, read> hidden: array<vec2f, UNITS>;
@group(0) @binding(1) var<storage, read> output: array<f32, UNITS>;
@group(0) @binding(2) var<storage, read_write> hidden_grad: array<vec2f, UNITS>;
@group(0) @binding(3) var<storage, read_write> output_grad: array<f32, UNITS>;
@group(0) @binding(4) var<storage, read_write> errors: array<f32, SAMPLES>;

fn input(i: u32) -> vec2f {
    return vec2f(2.0 * f32(i) / f32(SAMPLES - 1u) - 1.0, 1.0);
}

@compute @workgroup_size(SAMPLES)
fn forward(@builtin(local_invocation_index) i: u32) {
    let x = input(i);
    var y = 0.0;
    for (var j = 0u; j < UNITS; j++) {
        y += output[j] * tanh(dot(hidden[j], x));
    }
    errors[i] = y - sin(6.0 * x.x) * exp(-x.x * x.x);
}

@compute @workgroup_size(UNITS)
fn backward(@builtin(local_invocation_index) j: u32) {
    var of_hidden = vec2f();
    var of_output = 0.0;
    for (var i = 0u; i < SAMPLES; i++) {
        let activation = tanh(dot(hidden[j], input(i)));
        let of_y = 2.0 * errors[i] / f32(SAMPLES);
        of_output += of_y * activation;
        of_hidden += of_y * output[j] * (1.0 - activation * activation) * input(i);
    }
    hidden_grad[j] = of_hidden;
    output_grad[j] = of_output;
}
