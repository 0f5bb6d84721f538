//! The part of a rule that is compiled into kernels.

use crate::program::record::{Declaration, Field, Type};
use crate::program::records::Decay;
use crate::program::state::codec::Codec;
use crate::spec::options::StateFormat;
use crate::spec::rule::constant::ConstantType;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Signature;
use crate::spec::rules::any::AnyRule;

/// A rule for tensors of some rank. Groups that differ only in their numbers share one.
#[derive(Clone, Debug)]
pub struct CompiledRule {
    pub name: &'static str,
    pub signature: Signature,
    pub constants: Vec<(&'static str, ConstantType)>,
    pub codec: Codec,
}

impl CompiledRule {
    pub fn new(rule: &impl Rule, rank: usize, format: StateFormat) -> Self {
        let signature = rule.signature(rank);
        let constants = rule.constants().iter().map(|c| (c.name, c.ty)).collect();
        Self { name: rule.name(), codec: Codec::new(&signature, format), signature, constants }
    }

    /// Whether `rule` would compile to the same kernels.
    pub fn serves(&self, rule: &impl Rule, rank: usize) -> bool {
        self.name == rule.name()
            && self.signature.same_code(&rule.signature(rank))
            && self.constants.iter().copied().eq(rule.constants().iter().map(|c| (c.name, c.ty)))
    }

    /// Whether all that it puts into a kernel is this crate's.
    pub fn is_built_in(&self) -> bool {
        AnyRule::variants().any(|(_, rule)| self.serves(&rule, 1) || self.serves(&rule, 2))
    }

    /// `Hyper` in WGSL, and how many of its first words the host gives.
    pub fn hyper(&self) -> (Declaration, u32) {
        let constants = self.constants.iter().map(|&(name, ty)| match ty {
            ConstantType::Decay => (name, Decay::TYPE),
            ConstantType::F32 => (name, Type::F32),
            ConstantType::Bool => (name, Type::Bool),
        });
        let mut hyper = Declaration { name: "Hyper", fields: constants.collect() };
        let given = hyper.words();
        let derived = ["t", "lr", "len"].iter().chain(&self.signature.scalars);
        hyper.fields.to_mut().extend(derived.map(|&name| (name, Type::F32)));
        (hyper, given)
    }
}
