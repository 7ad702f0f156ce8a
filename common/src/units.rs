//! Quantities as people type them in flags and files.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A length of time written with its unit: `400ms`, `1.5s`, `2m`, `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Seconds(pub f64);

/// A fraction written as a percentage: `5%` is 0.05.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Share(pub f64);

/// A size written with its unit: `512Mi`, `2GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteCount(pub u64);

const MAX_SECONDS: f64 = 3_650.0 * 86_400.0;

impl Seconds {
    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0).unwrap_or_default()
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // humantime reads a capital M as months, which nobody means here.
        match humantime::parse_duration(&text.trim().to_lowercase())
            .map(|length| length.as_secs_f64())
        {
            Ok(seconds) if seconds <= MAX_SECONDS => Ok(Self(seconds)),
            Ok(_) => Err(format!("{text:?} is longer than the limit of ten years")),
            Err(_) => Err(format!(
                "{text:?} is not a duration: write it with a unit, such as \"400ms\", \"1.5s\" or \"2m\""
            )),
        }
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0 {
            s if s > 0.0 && s < 1.0 => (s * 1e3, "ms"),
            s if s > 86_400.0 && s % 86_400.0 == 0.0 => (s / 86_400.0, "d"),
            s if s >= 3_600.0 && s % 3_600.0 == 0.0 => (s / 3_600.0, "h"),
            s => (s, "s"),
        };
        f.pad(&format!("{}{unit}", (value * 1e3).round() / 1e3))
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim()
            .strip_suffix('%')
            .and_then(|number| number.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=1e6).contains(percent))
            .map(|percent| Self(percent / 100.0))
            .ok_or_else(|| {
                format!("{text:?} is not a percentage: write it with its sign, such as \"5%\"")
            })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}%", (self.0 * 1e6).round() / 1e4))
    }
}

impl FromStr for ByteCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text
            .trim()
            .parse::<bytesize::ByteSize>()
            .ok()
            .filter(|_| text.contains(char::is_alphabetic));
        size.map(|size| Self(size.as_u64())).ok_or_else(|| {
            format!("{text:?} is not a size: write it with a unit, such as \"512Mi\" or \"2GB\"")
        })
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

/// Reads a value from its text. A bare number reaches `from_str` too, whose message names the remedy.
pub(crate) fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    input: D,
) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a value in quotes")]
    enum Scalar {
        Text(String),
        Number(f64),
    }
    match Scalar::deserialize(input)? {
        Scalar::Text(text) => text.parse(),
        Scalar::Number(number) => number.to_string().parse(),
    }
    .map_err(de::Error::custom)
}

macro_rules! serde_as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                from_text(input)
            }
        }
    )*};
}

serde_as_text!(Seconds, Share, ByteCount, crate::spec::Policy);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_need_their_unit() {
        assert_eq!("0.6s".parse(), Ok(Seconds(0.6)));
        assert_eq!(" 400 MS".parse(), Ok(Seconds(0.4)));
        assert_eq!("2M".parse(), Ok(Seconds(120.0)));
        assert_eq!("5 %".parse(), Ok(Share(0.05)));
        assert_eq!("512Mi".parse(), Ok(ByteCount(512 << 20)));
        assert!("400".parse::<Seconds>().unwrap_err().contains("unit"));
        assert!("-1s".parse::<Seconds>().is_err());
        assert!("0.05".parse::<Share>().is_err() && "NaN%".parse::<Share>().is_err());
        assert!("512".parse::<ByteCount>().is_err());
    }
}
