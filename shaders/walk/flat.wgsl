// The places of a chunk that is taken as one flat run.

const TILE = THREADS * WIDTH * ROUNDS;

fn tile_end(tile: Tile) -> u32 {
    return min((tile.index + 1u) * TILE, tile.chunk.len);
}

fn flat_place(tile: Tile, first: u32) -> Place {
    return Place(first, first, 1u, tile.chunk.len - first, 0u, 0u);
}

// The position of vec4 `v` in rows of `columns`, where the chunk starts at column `first_column`.
fn position(place: Place, v: u32, columns: u32, first_column: u32) -> Position {
    let index = first_column + place.first + 4u * v;
    let row = index / columns;
    let unwrapped = index - row * columns + LANES;
    if ALIGNED_COLUMNS {
        return Position(vec4u(row), unwrapped);
    }
    let carry = vec4u(unwrapped >= vec4u(columns)) + vec4u(unwrapped >= vec4u(2u * columns)) + vec4u(unwrapped >= vec4u(3u * columns));
    return Position(row + carry, unwrapped - carry * columns);
}
