// Visits every element of a tile where four threads share each q8 block. They meet at
// barriers, so a thread past the end goes through the motions with a place of no length.

var<private> own_thread: u32;
var<workgroup> shares: array<array<vec4u, 4>, THREADS / 4u>;

fn walk(tile: Tile, work: Work, thread: u32) {
    own_thread = thread;
    let end = tile_end(tile);
    for (var start = tile.index * TILE; start < end; start += THREADS * WIDTH) {
        let first = start + thread * WIDTH;
        var place = flat_place(tile, min(first, end - WIDTH));
        place.len = select(0u, WIDTH, first < end);
        visit(tile, work, place);
    }
}

// The largest of each lane among the threads of a block.
fn block_max(own: vec4u) -> vec4u {
    workgroupBarrier();
    shares[own_thread / 4u][own_thread % 4u] = own;
    workgroupBarrier();
    let block = shares[own_thread / 4u];
    return max(max(max(block[0], block[1]), block[2]), block[3]);
}
