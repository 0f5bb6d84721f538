// A thread's share of the selected rows of a tile.

struct Work {
    scale: f32,
}

var<private> squares: vec4f;
var<private> peak: vec4u;

fn visit(tile: Tile, work: Work, place: Place) {
    let size = select(vec4u(), magnitude(get_grad(tile, load_grad(tile, place), 0u)), live_lanes(place, 0u));
    let scaled = opaque(bitcast<vec4f>(size) * work.scale, tile.params.ones);
    peak = max(peak, size);
    squares += scaled * scaled;
}

fn scan(tile: Tile, thread: u32, scale: f32) -> Scan {
    squares = vec4f();
    walk(tile, Work(scale), thread);
    return Scan(squares.x + squares.y + squares.z + squares.w, largest(peak));
}
