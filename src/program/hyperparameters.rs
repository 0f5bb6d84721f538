//! A step's hyper-parameters, as the words of the buffer that the kernels read them from.

use bytemuck::cast_slice;

use super::records;
use crate::spec::config::Config;
use crate::spec::options::{Clip, Group, Options};
use crate::spec::rule::constant::{Constant, ConstantType};
use crate::spec::rule::interface::Rule;

/// Pairing lowers the noise of `q8` averages that move by a code or more in a step.
/// A slower average remembers its last rounding, and pairing would bias it.
const SLOWEST_PAIRED_DECAY: f64 = 0.96;

/// `parts` and `restarts` are those of [`records::Options`].
pub fn encode<R: Rule>(
    config: &Config<R>,
    parts: u32,
    restarts: u32,
    column_lr: &[f32],
) -> Vec<u32> {
    let mut groups: Vec<_> =
        config.groups.iter().map(|group| encode_group(group, &config.options)).collect();
    let group_words = groups.iter().map(Vec::len).max().unwrap_or(0);
    groups.iter_mut().for_each(|words| words.resize(group_words, 0));

    let (options, dynamic) = (&config.options, config.options.loss_scale.dynamic());
    let dynamic = dynamic.unwrap_or_default();
    let options = records::Options {
        clip: options.clip.map_or(0.0, Clip::threshold) as f32,
        grad_divisor: options.grad_divisor as f32,
        average_gain: (1.0 - options.average_decay.unwrap_or(0.0)) as f32,
        growth_factor: dynamic.growth_factor as f32,
        backoff_factor: dynamic.backoff_factor as f32,
        min_scale: dynamic.min_scale as f32,
        growth_interval: dynamic.growth_interval,
        parts,
        restarts,
        group_words: group_words as u32,
        column_lr: records::Options::WORDS + (groups.len() * group_words) as u32,
    };
    [cast_slice(&[options]), &groups.concat()[..], cast_slice(column_lr)].concat()
}

fn encode_group<R: Rule>(group: &Group<R>, options: &Options) -> Vec<u32> {
    let (constants, (l2, decoupled)) = (group.rule.constants(), group.weight_decay.coefficients());
    let decays = constants.iter().filter(|constant| constant.is_decay);
    let slowest = decays.map(|decay| decay.value).reduce(f64::max);
    let fixed = records::Group {
        lr: (group.lr * options.lr_factor) as f32,
        l2: l2 as f32,
        decoupled: decoupled as f32,
        sign: if group.maximize { -1.0 } else { 1.0 },
        frozen: group.frozen.into(),
        pairs_noise: slowest.is_some_and(|decay| decay <= SLOWEST_PAIRED_DECAY).into(),
        evaluation_mix: group.rule.evaluation_mix() as f32,
    };
    let mut words = cast_slice(&[fixed]).to_vec();
    for Constant { value, ty, .. } in constants {
        match ty {
            ConstantType::Decay => words.extend(cast_slice::<_, u32>(&[records::Decay {
                keep: value as f32,
                gain: (1.0 - value) as f32,
                log: value.ln().max(-100.0) as f32,
                ..Default::default()
            }])),
            ConstantType::F32 | ConstantType::Bool => words.push((value as f32).to_bits()),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::rules::sgd::Sgd;

    #[test]
    fn only_a_fast_momentum_gets_paired_noise() {
        let pairs_noise = |momentum| {
            let config = Config::new(Sgd { momentum, ..Sgd::default() });
            let words = encode_group(&config.groups[0], &config.options);
            words[std::mem::offset_of!(records::Group, pairs_noise) / 4]
        };
        assert_eq!([0.9, 0.96, 0.99].map(pairs_noise), [1, 1, 0]);
    }
}
