// Visits every element of a tile, with neighbouring threads on neighbouring addresses.

fn walk(tile: Tile, work: Work, thread: u32) {
    let end = tile_end(tile);
    for (var first = tile.index * TILE + thread * WIDTH; first < end; first += THREADS * WIDTH) {
        visit(tile, work, flat_place(tile, first));
    }
}
