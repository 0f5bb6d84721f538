// A piece is a run of one tensor's elements, a tile is the part of a piece that
// one workgroup covers, and a block is what one thread takes at a time.

const BLOCK = {{ 4 * quads }}u;
const TILE_BLOCKS = THREADS * {{ rounds }}u;

// The bits of one block's values as f32, whatever type they are stored in.
alias Block = array<vec4u, {{ quads }}>;

struct Piece {
    len: u32,
    first_tile: u32,
    slots: u32,        // one byte for each role
    entry: u32,
    offsets: vec4u,    // for each role, in cells of its slot
    first_octet: u32,  // place in the tensor, in eights: it indexes the noise
    state_block: u32,
    group: u32,
    first_partial: u32,
}

struct Tile {
    piece: Piece,
    index: u32,        // within the piece
    first_block: u32,
    end_block: u32,
}

fn tile_at(index: u32) -> Tile {
    let word = launch.first + index;
    let row = table[word / 4u][word % 4u];
    let a = table[row];
    let b = table[row + 2u];
    let piece = Piece(a.x, a.y, a.z, a.w, table[row + 1u], b.x, b.y, b.z, b.w);
    let within = index - piece.first_tile;
    let first = within * TILE_BLOCKS;
    return Tile(piece, within, first, min(first + TILE_BLOCKS, (piece.len + BLOCK - 1u) / BLOCK));
}
