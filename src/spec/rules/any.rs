//! A built-in rule that is chosen at run time.

use super::adadelta::AdaDelta;
use super::adafactor::Adafactor;
use super::adagrad::AdaGrad;
use super::adam::Adam;
use super::adamax::Adamax;
use super::lamb::Lamb;
use super::lion::Lion;
use super::nadam::NAdam;
use super::prelude::*;
use super::radam::RAdam;
use super::rmsprop::RmsProp;
use super::rowwise_adam::RowwiseAdam;
use super::schedule_free::ScheduleFreeAdam;
use super::sgd::Sgd;
use super::yogi::Yogi;
use crate::spec::error::{Error, Result};

macro_rules! any_rule {
    ($($rule:ident = $name:literal,)*) => {
        /// One of the built-in rules, chosen at run time. With it, groups can have different rules.
        ///
        /// It parses from a rule's name, which gives that rule's defaults.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "rule")]
        #[non_exhaustive]
        pub enum AnyRule {
            $(#[doc = concat!("See [`", stringify!($rule), "`].")] #[serde(rename = $name)] $rule($rule),)*
        }

        $(impl From<$rule> for AnyRule {
            fn from(rule: $rule) -> Self {
                Self::$rule(rule)
            }
        })*

        impl AnyRule {
            /// Every built-in rule, with its defaults.
            pub fn all() -> Vec<Self> {
                vec![$($rule::default().into()),*]
            }
        }

        impl Rule for AnyRule {
            fn name(&self) -> &'static str {
                match self { $(Self::$rule(rule) => rule.name(),)* }
            }

            fn default_lr(&self) -> f64 {
                match self { $(Self::$rule(rule) => rule.default_lr(),)* }
            }

            fn constants(&self) -> Vec<Constant> {
                match self { $(Self::$rule(rule) => rule.constants(),)* }
            }

            fn signature(&self, rank: usize) -> Signature {
                match self { $(Self::$rule(rule) => rule.signature(rank),)* }
            }

            fn formula(&self, step: Step<'_>) -> Formula<'_> {
                match self { $(Self::$rule(rule) => rule.formula(step),)* }
            }

            fn evaluation_mix(&self) -> f64 {
                match self { $(Self::$rule(rule) => rule.evaluation_mix(),)* }
            }
        }
    };
}

any_rule! {
    AdaDelta = "adadelta",
    Adam = "adam",
    Yogi = "yogi",
    RmsProp = "rmsprop",
    AdaGrad = "adagrad",
    Sgd = "sgd",
    NAdam = "nadam",
    RAdam = "radam",
    Adamax = "adamax",
    Lion = "lion",
    ScheduleFreeAdam = "schedule_free_adam",
    Lamb = "lamb",
    Adafactor = "adafactor",
    RowwiseAdam = "rowwise_adam",
}

impl AnyRule {
    /// Each rule with its defaults, and then with each option that changes its kernel.
    pub fn variants() -> impl Iterator<Item = (&'static str, Self)> {
        let rmsprop = |centered, momentum| RmsProp { centered, momentum, ..RmsProp::default() };
        let others = [
            ("amsgrad", Adam { amsgrad: true, beta2: 0.8, ..Adam::default() }.into()),
            ("momentum", Sgd { momentum: 0.9, nesterov: false, dampening: 0.25 }.into()),
            ("nesterov", Sgd { momentum: 0.9, nesterov: true, dampening: 0.0 }.into()),
            ("rmsprop_centered", rmsprop(true, 0.0).into()),
            ("rmsprop_momentum", rmsprop(false, 0.9).into()),
            ("rmsprop_centered_momentum", rmsprop(true, 0.9).into()),
        ];
        Self::all().into_iter().map(|rule| (rule.name(), rule)).chain(others)
    }
}

impl std::str::FromStr for AnyRule {
    type Err = Error;

    /// Case, hyphens and underscores do not matter.
    fn from_str(name: &str) -> Result<Self> {
        let plain = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
        let found = Self::all().into_iter().find(|rule| plain(rule.name()) == plain(name));
        found.ok_or_else(|| {
            let names: Vec<_> = Self::all().iter().map(Rule::name).collect();
            Error::Invalid(format!("no rule is named `{name}`; there are {}", names.join(", ")))
        })
    }
}
