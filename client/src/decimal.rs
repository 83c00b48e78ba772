use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A number with every digit that the node sent, such as a sum of money.
///
/// An `f64`, and so a [`Value`](crate::Value), keeps only about 15. To calculate with it, parse its
/// text as the decimal type of your choice. Serde cannot give it to a field that is flattened, or is in
/// an untagged enum.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Account {
///     balance: qstate_client::Decimal,
/// }
///
/// let account: Account = serde_json::from_str(r#"{"balance": 12345678901234567890.01}"#)?;
/// assert_eq!(account.balance.as_str(), "12345678901234567890.01");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Decimal(Box<RawValue>);

impl Decimal {
    /// The number as JSON spells it. A float may have an exponent.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        match json.get().as_bytes() {
            [b'-' | b'0'..=b'9', ..] => Ok(Self(json)),
            _ => Err(D::Error::custom("expected a number")),
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
