// A thread's share of the gradient where the rule has state for each row or column.
// The sums over those come from the same read.

struct Work {
    scale: f32,
}

var<private> peak: vec4u;

fn sample(tile: Tile, work: Work, place: Place) -> vec4f {
    let size = magnitude(get_grad(tile, load_grad(tile, place), 0u));
    peak = max(peak, size);
    return opaque(bitcast<vec4f>(size) * work.scale, tile.params.ones);
}

fn scan(tile: Tile, thread: u32, scale: f32) -> Scan {
    let squares = sum_band(tile, Work(scale), thread);
    return Scan(squares, largest(peak));
}
