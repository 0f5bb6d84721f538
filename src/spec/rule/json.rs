//! A rule as a JSON object, for checkpoints and traces: `{"rule": "adam", "eps": 1e-8}`.

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Map, Value};

use super::interface::Rule;

pub type Object = Map<String, Value>;

pub fn to_object(rule: &(impl Rule + Serialize)) -> Result<Object, Error> {
    let options: Option<Object> = serde_json::from_value(serde_json::to_value(rule)?)?;
    let mut object = options.unwrap_or_default();
    object.insert("rule".into(), rule.name().into());
    Ok(object)
}

/// Refuses another rule's object, and any key that the rule would ignore.
pub fn from_object<R>(object: &Object) -> Result<R, Error>
where
    R: Rule + Serialize + DeserializeOwned,
{
    let mut options = object.clone();
    options.remove("rule");
    // `AnyRule` needs the name, a struct may forbid it, and a unit struct is null.
    let rule = R::deserialize(object)
        .or_else(|error| R::deserialize(&options).or(R::deserialize(Value::Null)).or(Err(error)))?;
    let (name, known) = (rule.name(), to_object(&rule)?);
    let given = object.get("rule").ok_or_else(|| Error::missing_field("rule"))?;
    if given != name {
        return Err(Error::custom(format!("the rule is {given}, not \"{name}\"")));
    }
    match object.keys().find(|key| !known.contains_key(*key)) {
        Some(key) => Err(Error::custom(format!("unknown key `{key}` for the rule `{name}`"))),
        None => Ok(rule),
    }
}
