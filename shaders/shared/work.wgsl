// What `prepare` left in the table for a tile's tensor.
struct Work {
    params: StepParams,
    hyper: Hyper,
}

fn work_of(tile: Tile) -> Work {
    return Work(load_step_params(tile.chunk.step_params), load_hyper(tile.chunk.step_params + STEP_PARAMS_WORDS));
}
