// A picture as a sum of coloured 2-D Gaussians. Each thread takes one of them.

// One row of the optimizer's tensor. Lengths are in pixels.
struct Splat {
    centre: vec2f,
    log_scale: vec2f,
    colour: vec3f,
    angle: f32,
}

// The pixels that this step sees, as a camera sees a part of a scene, and the picture's width.
struct Tile {
    start: vec2u,
    end: vec2u,
    width: u32,
}

@group(0) @binding(0) var<storage, read_write> tile: Tile;
@group(0) @binding(1) var<storage, read_write> goal: array<f32>;
@group(0) @binding(2) var<storage, read_write> canvas: array<atomic<i32>>;
@group(0) @binding(3) var<storage, read_write> splats: array<Splat>;
@group(0) @binding(4) var<storage, read_write> grads: array<Splat>;
@group(0) @binding(5) var<storage, read_write> visible: array<u32>;
@group(0) @binding(6) var<storage, read_write> errors: array<f32>;
@group(0) @binding(7) var<storage, read_write> sources: array<i32>;

// WGSL has no atomic floats, so the canvas is in fixed point, where this stands for 1.
override WHITE: f32;
// A Gaussian ends this many standard deviations out, and is lowered to reach zero there.
const REACH = 3.0;
const RIM = exp(-0.5 * REACH * REACH);
// It is never so thin that it falls between pixels.
const MIN_SIGMA = 0.3;

struct Footprint {
    axes: mat2x2f,
    sigma: vec2f,
    // Its bounding box within the tile.
    start: vec2u,
    end: vec2u,
}

fn footprint(splat: Splat) -> Footprint {
    let along = vec2(cos(splat.angle), sin(splat.angle));
    let axes = mat2x2(along, vec2(-along.y, along.x));
    let sigma = MIN_SIGMA + exp(splat.log_scale);
    let reach = REACH * vec2(length(along * sigma), length(along.yx * sigma));
    let start = clamp(ceil(splat.centre - reach), vec2f(tile.start), vec2f(tile.end));
    let end = clamp(ceil(splat.centre + reach), vec2f(tile.start), vec2f(tile.end));
    return Footprint(axes, sigma, vec2u(start), vec2u(end));
}

// Where a pixel lies along the Gaussian's own axes, in standard deviations.
fn offset(splat: Splat, shape: Footprint, x: u32, y: u32) -> vec2f {
    return (vec2f(vec2(x, y)) - splat.centre) * shape.axes / shape.sigma;
}

// Decides which Gaussians are visible, and adds those to the canvas.
@compute @workgroup_size(64)
fn forward(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&splats) {
        return;
    }
    let splat = splats[id.x];
    let shape = footprint(splat);
    visible[id.x] = u32(all(shape.start < shape.end));
    if visible[id.x] == 0u {
        return;
    }
    for (var y = shape.start.y; y < shape.end.y; y++) {
        for (var x = shape.start.x; x < shape.end.x; x++) {
            let u = offset(splat, shape, x, y);
            let weight = exp(-0.5 * dot(u, u)) - RIM;
            if weight > 0.0 {
                let at = 3u * (y * tile.width + x);
                let colour = vec3i(round(WHITE * weight * splat.colour));
                atomicAdd(&canvas[at], colour.r);
                atomicAdd(&canvas[at + 1u], colour.g);
                atomicAdd(&canvas[at + 2u], colour.b);
            }
        }
    }
}

fn residual(at: u32) -> f32 {
    return f32(atomicLoad(&canvas[at])) / WHITE - goal[at];
}

// The gradient of half the tile's squared error. The optimizer reads only the visible rows,
// so the others need no zeroing.
@compute @workgroup_size(64)
fn backward(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&splats) || visible[id.x] == 0u {
        return;
    }
    let splat = splats[id.x];
    let shape = footprint(splat);
    var grad = Splat();
    var error = 0.0;
    for (var y = shape.start.y; y < shape.end.y; y++) {
        for (var x = shape.start.x; x < shape.end.x; x++) {
            let u = offset(splat, shape, x, y);
            let bell = exp(-0.5 * dot(u, u));
            if bell > RIM {
                let at = 3u * (y * tile.width + x);
                let d_pixel = vec3(residual(at), residual(at + 1u), residual(at + 2u));
                // The gradient for moving the Gaussian along its own axes.
                let d_shift = dot(d_pixel, splat.colour) * bell * u / shape.sigma;
                grad.centre += shape.axes * d_shift;
                grad.log_scale += d_shift * u * (shape.sigma - MIN_SIGMA);
                grad.angle += dot(d_shift, vec2(-u.y, u.x) * shape.sigma.yx);
                grad.colour += d_pixel * (bell - RIM);
                error += dot(d_pixel, d_pixel) * bell;
            }
        }
    }
    grads[id.x] = grad;
    errors[id.x] += error;
}

// After a gather, each fresh row is a copy of its parent. This makes it a Gaussian of its own,
// in a way that hardly changes the picture.
@compute @workgroup_size(64)
fn separate(@builtin(global_invocation_id) id: vec3u) {
    // A source that is `fresh(row)` is negative.
    if id.x >= arrayLength(&splats) || sources[id.x] >= 0 {
        return;
    }
    var splat = splats[id.x];
    let twin = id.x ^ 1u;
    if twin < arrayLength(&splats) && sources[twin] == sources[id.x] {
        // The two halves of a split move apart along the longer axis.
        let shape = footprint(splat);
        let axis = u32(shape.sigma.y > shape.sigma.x);
        splat.centre += select(-0.7, 0.7, twin < id.x) * shape.sigma[axis] * shape.axes[axis];
        splat.log_scale[axis] += log(0.7);
        splat.colour *= 0.5 / 0.7;
    } else {
        // A clone starts with no colour, and learns what its parent misses.
        splat.colour = vec3(0.0);
    }
    splats[id.x] = splat;
}
