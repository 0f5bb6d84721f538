// A thread's share of a flat tile, with several loads in flight.

const IN_FLIGHT = min(ROUNDS, 4u);

fn scan(tile: Tile, thread: u32, scale: f32) -> Scan {
    var squares = vec4f();
    var peak = vec4u();
    let end = tile_end(tile);
    let last = (end - 1u) / WIDTH * WIDTH;
    for (var first = tile.index * TILE + thread * WIDTH; first < end; first += IN_FLIGHT * THREADS * WIDTH) {
        // Summed apart first, which keeps the running sum's chain of roundings short.
        var fresh = vec4f();
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let at = first + i * THREADS * WIDTH;
            let grad = load_grad(tile, flat_place(tile, min(at, last)));
            for (var v = 0u; v < VECS; v++) {
                let size = get_grad(tile, grad, v) & vec4u(select(0u, MAGNITUDE, at < end));
                let scaled = opaque(bitcast<vec4f>(size) * scale, tile.params.ones);
                peak = max(peak, size);
                fresh += scaled * scaled;
            }
        }
        squares += fresh;
    }
    return Scan(squares.x + squares.y + squares.z + squares.w, largest(peak));
}
