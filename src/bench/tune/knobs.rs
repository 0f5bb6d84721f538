//! The settings that the tuner varies.

use super::workloads::Probe::{
    self, Bare, Clipped, Compact, Mixed, Model, Pooled, Quantized, Separate,
};
use crate::spec::tuning::Tuning;

/// A field of [`Tuning`].
pub struct Knob {
    pub name: &'static str,
    /// The values to try, in rising order.
    pub values: &'static [u64],
    pub get: fn(&Tuning) -> u64,
    pub set: fn(&mut Tuning, u64),
    /// The steps on which it could show a gain.
    pub probes: &'static [Probe],
}

/// Those that are likely to matter the most come first.
pub const KNOBS: &[Knob] = &[
    Knob {
        name: "update_rounds",
        values: &[1, 2, 4, 16, 64, 256],
        get: |tuning| tuning.update_rounds.into(),
        set: |tuning, value| tuning.update_rounds = value as u32,
        probes: &[Bare, Compact],
    },
    Knob {
        name: "threads",
        values: &[8, 16, 32, 64, 128, 256, 512],
        get: |tuning| tuning.threads.into(),
        set: |tuning, value| tuning.threads = value as u32,
        probes: &[Clipped, Compact],
    },
    Knob {
        name: "measure_rounds",
        values: &[4, 16, 64, 256],
        get: |tuning| tuning.measure_rounds.into(),
        set: |tuning, value| tuning.measure_rounds = value as u32,
        probes: &[Clipped, Mixed],
    },
    Knob {
        name: "block",
        values: &[4, 8, 16],
        get: |tuning| tuning.block.into(),
        set: |tuning, value| tuning.block = value as u32,
        probes: &[Bare, Clipped],
    },
    Knob {
        name: "coalesce",
        values: &[0, 1],
        get: |tuning| tuning.coalesce.into(),
        set: |tuning, value| tuning.coalesce = value != 0,
        probes: &[Mixed, Quantized],
    },
    Knob {
        name: "long_words",
        values: &[0, 1],
        get: |tuning| tuning.long_words.into(),
        set: |tuning, value| tuning.long_words = value != 0,
        probes: &[Clipped, Compact],
    },
    Knob {
        name: "max_array_slots",
        values: &[0, 32, 255],
        get: |tuning| tuning.max_array_slots.into(),
        set: |tuning, value| tuning.max_array_slots = value as u32,
        probes: &[Separate, Model],
    },
    // The last two bear only on dispatches with no binding array, so they are tried with none.
    Knob {
        name: "max_slots",
        values: &[4, 8, 16, 24, 64],
        get: |tuning| tuning.max_slots.into(),
        set: |tuning, value| (tuning.max_slots, tuning.max_array_slots) = (value as u32, 0),
        probes: &[Separate, Pooled],
    },
    Knob {
        name: "gather_below",
        values: &[0, 1 << 16, 1 << 20, u64::MAX],
        get: |tuning| tuning.gather_below,
        set: |tuning, value| (tuning.gather_below, tuning.max_array_slots) = (value, 0),
        probes: &[Model],
    },
];

impl Knob {
    /// How many places in `values` lie between `value` and the tuning's.
    pub fn distance(&self, tuning: &Tuning, value: u64) -> usize {
        let now = (self.get)(tuning);
        let between = |other: &&u64| now.min(value) < **other && **other < now.max(value);
        self.values.iter().filter(between).count()
    }
}
