//! Every record that the kernels read or write.
//!
//! Most lie in the **table**: one buffer of words for each `Bindings`, so that they take one
//! storage binding between them. Their fields refer to each other by offsets in it.

use super::record::{Declaration, Field, Flag, Type, record};

record! {
    /// An optimizer's own buffer. WGSL sees it as a struct, so `sums` starts at a multiple of 16 bytes.
    struct Status {
        /// For the next backward pass. Callers bind this and the next three.
        loss_scale: f32,
        /// As bits, since it can be infinite.
        norm: u32,
        clip_factor: f32,
        skipped: u32,
        sums: [f32; 4],
        clean_steps: u32,
        skips: u32,
        consecutive_skips: u32,
        steps: u32,
        skip_reason: u32,
        /// The loss scale that this step's gradients carry.
        step_scale: f32,
        /// How many `Bindings` have added to `sums`.
        measured_parts: u32,
        list_fault: u32,
        overflowed: u32,
        /// The same for an optimizer that shares this one's loss scale.
        partner_overflowed: u32,
        /// Set for good when a step meets state that a dropped encoder should have changed.
        misordered: u32,
        /// A number for each measuring of a step: that of the latest one begun, and of the latest decided.
        measuring: u32,
        decided: u32,
        /// `Options::restarts` as the measuring began.
        restarts: u32,
        padding: u32,
        more_padding: u32,
    }

    /// What one tensor has on the GPU besides its moments. It is there because skipping is decided there.
    struct Counter {
        step: u32,
        average_started: u32,
        /// How many remaps have run.
        remaps: u32,
        /// Zero, unless the weights are those to evaluate.
        evaluation_mix: f32,
        /// The rule's moments for the whole tensor.
        state: [f32; 4],
    }

    /// The start of the hyper-parameters' buffer. The groups follow, each with its rule's constants.
    struct Options {
        clip: f32,
        grad_divisor: f32,
        average_gain: f32,
        growth_factor: f32,
        backoff_factor: f32,
        min_scale: f32,
        growth_interval: u32,
        /// How many `Bindings` the step has.
        parts: u32,
        /// How many steps have been cancelled or started over.
        restarts: u32,
        group_words: u32,
        /// Where the column rates start.
        column_lr: u32,
    }

    struct Group {
        lr: f32,
        l2: f32,
        decoupled: f32,
        sign: f32,
        frozen: Flag,
        pairs_noise: Flag,
        evaluation_mix: f32,
    }

    /// A rate such as β. The host derives the first three in f64: `1 − 0.999f32` is wrong in its fifth digit.
    struct Decay {
        keep: f32,
        gain: f32,
        log: f32,
        debias: f32,
        root_debias: f32,
    }

    /// The start of a table: what `check_list` has found, as skip reasons, and how often it has run.
    struct Header {
        repeated_row: u32,
        row_out_of_range: u32,
        count_too_large: u32,
        checks: u32,
        /// The latest `Status::measuring` that this table took part in.
        measuring: u32,
    }

    struct DispatchParams {
        /// An offset for each workgroup or thread: that of the record to work on. For `decide`, the partial sums.
        items: u32,
        count: u32,
        flags: u32,
        /// Elements from one moment of the bound state to the next.
        plane_len: u32,
        /// Every bit set.
        ones: u32,
    }

    struct Partial {
        sums: [f32; 4],
    }

    /// A bound tensor.
    struct Tensor {
        counter: u32,
        group: u32,
        noise_key: u32,
        remaps: u32,
        len: f32,
        has_grad: Flag,
        has_average: Flag,
        partials: u32,
        partial_count: u32,
        gradient_norm: u32,
        /// The partial sums of a rule's first pass.
        reduced: u32,
        reduced_count: u32,
        step_params: u32,
    }

    /// What `prepare` decides for a tensor. The rule's `Hyper` follows it.
    struct StepParams {
        applies: Flag,
        /// Whether the EMA moves.
        follows: Flag,
        average_started: Flag,
        zeroes_grad: Flag,
        /// Whether every row's copy is written, selected or not.
        refreshes: Flag,
        has_run: Flag,
        /// The latest `Header::measuring` that the tensor was stepped for.
        applied: u32,
        sums_lines_again: Flag,
        pairs_noise: Flag,
        noise_key: u32,
        step: u32,
        /// The stored gradient is multiplied by these two.
        prescale: f32,
        factor: f32,
        bound: f32,
        l2: f32,
        decoupled: f32,
        average_gain: f32,
        norm: f32,
        weight_norm: f32,
        mix: f32,
    }

    /// Which of a dispatch's bindings a view lies in, and at which element.
    struct Location {
        binding: u32,
        offset: u32,
    }

    struct Chunk {
        len: u32,
        first_tile: u32,
        /// The first element's index in the tensor, modulo 2³². It indexes the noise.
        first: u32,
        /// The first element's index in the state's planes. For `check_list`, the first stamp.
        state: u32,
        group: u32,
        step_params: u32,
        partials: u32,
        row_layout: u32,
        line_layout: u32,
        column_rates: u32,
        weights: Location,
        grad: Location,
        copy: Location,
        average: Location,
    }

    /// A chunk of whole rows. Its entries are the gradient's rows, which differ beside a list.
    struct RowLayout {
        columns: u32,
        first_row: u32,
        rows: u32,
        first_entry: u32,
        entries: u32,
        /// The length of the whole list.
        capacity: u32,
        /// The tiles down the entries and along a row, and the columns of one.
        row_tiles: u32,
        column_tiles: u32,
        tile_columns: u32,
        log_threads_per_row: u32,
        /// For `gather_q8`, the `state` and `plane_len` of the old rows.
        old_state: u32,
        old_plane_len: u32,
        selection: Location,
        count: Location,
    }

    /// For a rule with state for each row or column. Rows are counted across all its matrices.
    struct LineLayout {
        rows: u32,
        rows_per_matrix: u32,
        columns: u32,
        /// Where the chunk starts.
        first_row: u32,
        first_column: u32,
        first_band: u32,
        band_height: u32,
        bands_per_matrix: u32,
        threads_per_row: u32,
        row_partials: u32,
        column_partials: u32,
        targets: u32,
        row_values: u32,
        column_values: u32,
        row_means: u32,
    }

    struct ColumnRates {
        at: u32,
        columns: u32,
        first_column: u32,
    }

    struct Fold {
        first_tile: u32,
        input: u32,
        output: u32,
        outputs: u32,
        len: u32,
        inner: u32,
        scale: f32,
    }

    /// The rows or the columns of one tensor.
    struct LineJob {
        first_tile: u32,
        count: u32,
        line_len: f32,
        sums: u32,
        values: u32,
        /// Beside a mask or a list, the row that each sum belongs to.
        targets: u32,
        state: u32,
        step_params: u32,
    }
}

/// Declares the bits of [`DispatchParams::flags`].
macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident = $bit:literal,)*) => {
        $($(#[$doc])* pub const $name: u32 = 1 << $bit;)*
        pub const FLAGS: &[(&str, u32)] = &[$((stringify!($name), $name),)*];
    };
}

flags! {
    /// `decide` starts the step's sums with this table's.
    FIRST_PART = 0,
    /// It adds this table's to them.
    LATER_PART = 1,
    /// The dispatch counts the step, and `decide` judges it.
    ENDS_STEP = 2,
    /// `prepare` is for a step.
    STEPS = 3,
    TO_EVAL_MODE = 4,
    TO_TRAIN_MODE = 5,
    /// `outputs` starts the copy and the average of rows that may not be selected.
    BEFORE_ROWS = 6,
    /// It moves the average of every row.
    AFTER_ROWS = 7,
    /// `gather` is for weights.
    NEGATIVE_SOURCES = 8,
    /// `prepare` only counts a remap.
    COUNTS_REMAP = 9,
}

/// The rows that a thread of `lines/band.wgsl` sums together.
pub const BAND: u64 = 16;
/// The values that a thread of `lines/fold.wgsl` adds.
pub const FAN_IN: u64 = 64;
