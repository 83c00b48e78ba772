//! Amounts as banks and spreadsheets write them: digits with a sign and a currency around them, such
//! as `-$1,200.00`, `(900.00)`, `1.234,50 €` or `EUR 12.50-`. The digits are read by [`super`].

/// What may separate thousands.
pub const GROUPING_MARKS: &str = ",. '’\u{a0}\u{202f}\u{2009}";

/// Why an amount has no sure value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    Percentage,
    CreditOrDebit,
    Abbreviated,
    TwoSigns,
    Grouping,
}

impl Doubt {
    /// What a reject says of the amount.
    pub fn problem(self) -> &'static str {
        match self {
            Self::Percentage => {
                "is a percentage, and 5% may mean 5 or 0.05; take the sign off with trim(x, '%')"
            }
            Self::CreditOrDebit => {
                "is a credit or a debit, and which is negative depends on the account; say so with CASE"
            }
            Self::Abbreviated => "is an abbreviated amount, whose exact value is unknown",
            Self::TwoSigns => "has two signs, so it may be negative or positive",
            Self::Grouping => "is an amount whose digits are not grouped in thousands",
        }
    }
}

/// Longer text is no amount, so prose costs nothing.
const MAX_BYTES: usize = 96;

/// ISO 4217, in order.
const CODES: &str = "\
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP \
    BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP \
    GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS \
    KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR \
    MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF \
    SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD \
    TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG ";

/// Local names of currencies. Each may end with a dot.
#[rustfmt::skip]
const NAMES: [&str; 22] = [
    "kr", "Kr", "zł", "Kč", "Ft", "Fr", "lei", "TL", "Rs", "Rp", "RM", "RMB", "R", "S/", "лв", "руб",
    "грн", "円", "元", "원", "đ", "Euro",
];

/// Codes that start no ids, so that `USD100` is an amount where `TOP10` and `AMD64` are not.
const UNMISTAKABLE_CODES: [&str; 9] =
    ["USD", "EUR", "GBP", "JPY", "CHF", "CNY", "INR", "CAD", "AUD"];

/// Currencies that are written with a decimal point, or that have three decimals.
#[rustfmt::skip]
const WITH_A_POINT: [&str; 15] = [
    "$", "US$", "£", "¥", "₹", "USD", "GBP", "JPY", "INR", "CHF", "BHD", "JOD", "KWD", "OMR", "TND",
];

const MINUSES: [char; 4] = ['-', '\u{2212}', '\u{2013}', '\u{ff0d}'];

/// An amount, taken apart.
#[derive(Debug, Default, PartialEq)]
pub struct Amount<'a> {
    /// With their decimal and grouping marks.
    pub digits: &'a str,
    pub is_negative: bool,
    pub currency: Option<Currency<'a>>,
    /// Why it has no one value, if it has none.
    pub doubt: Option<Doubt>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Currency<'a> {
    name: &'a str,
    follows_digits: bool,
}

impl Currency<'_> {
    /// Whether `digits` beside it may well have been written with a decimal comma: `€1.200` and
    /// `1,659 €` may, where `$3.459` and `€1,200` hardly are.
    pub fn puts_mark_in_doubt(self, digits: &str) -> bool {
        // The places that write a decimal comma put their sign last.
        let is_placed_as_in_english =
            !self.follows_digits || is_code(self.name) || ["円", "元", "원"].contains(&self.name);
        let has_thousands_comma = digits.rsplit_once(',').is_some_and(|(_, last)| last.len() == 3);
        !(is_placed_as_in_english && (has_thousands_comma || WITH_A_POINT.contains(&self.name)))
    }
}

/// What stands before or after the digits.
#[derive(Clone, Copy)]
enum Affix<'a> {
    Minus,
    Plus,
    Open,
    Close,
    Currency(&'a str),
    Doubt(Doubt),
}

impl<'a> Amount<'a> {
    /// `None` if `text` has no affix, or has anything else around its digits.
    pub fn of(text: &'a str) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        let Some(first) = text.find(|it: char| it.is_ascii_digit()) else {
            return Self::dash_for_zero(text);
        };
        let mut end = text.rfind(|it: char| it.is_ascii_digit())? + 1;
        // The mark in `$.50` starts a fraction, and the one in `Rs.50` ends a name.
        let start = match text[..first].strip_suffix(['.', ',']) {
            Some(before) if !before.ends_with(char::is_alphabetic) => before.len(),
            _ => first,
        };
        let mut after = &text[end..];
        // The dash in `12,-` or `Fr. 12.–` stands for no cents, and is no minus.
        if let Some(rest) = after.strip_prefix(['.', ',']) {
            (end, after) = (end + 1, rest.trim_start_matches(MINUSES));
        }
        let (before, digits) = (&text[..start], &text[start..end]);
        let is_foreign = |it: char| !it.is_ascii_digit() && !GROUPING_MARKS.contains(it);
        if digits.len() == text.len() || digits.contains(is_foreign) {
            return None;
        }
        Self { digits, ..Self::default() }.between(before, after)
    }

    /// The accounting format of spreadsheets shows zero as `$ -` or `- €`.
    fn dash_for_zero(text: &'a str) -> Option<Self> {
        let name = text.strip_suffix('-').or_else(|| text.strip_prefix('-'))?.trim();
        let currency = Some(Currency { name, follows_digits: false });
        has_sign(name).then(|| Self { digits: "0", currency, ..Self::default() })
    }

    fn between(mut self, before: &'a str, after: &'a str) -> Option<Self> {
        let has_mark = self.digits.contains(['.', ',']);
        let (mut signs, mut is_open) = (0, false);
        for (mut rest, follows_digits) in [(before, false), (after, true)] {
            while !rest.trim_start_matches(is_blank).is_empty() {
                match (affix(&mut rest)?, follows_digits) {
                    (Affix::Minus, _) => (self.is_negative, signs) = (true, signs + 1),
                    // `65+` is a range.
                    (Affix::Plus, _) if has_mark || !follows_digits => signs += 1,
                    (Affix::Open, false) if !is_open => is_open = true,
                    (Affix::Close, true) if is_open => {
                        (self.is_negative, signs, is_open) = (true, signs + 1, false);
                    }
                    (Affix::Currency(name), _) => {
                        let starts_an_id = !follows_digits
                            && rest.is_empty()
                            && !has_mark
                            && name.bytes().all(|byte| byte.is_ascii_alphabetic())
                            && !UNMISTAKABLE_CODES.contains(&name);
                        // A code may follow a sign that several currencies share, as in `$5 CAD`.
                        let is_new =
                            self.currency.is_none_or(|it| is_code(it.name) != is_code(name));
                        // The rand's one letter is too little, unless a space sets it off.
                        let is_a_letter = name == "R" && (follows_digits || rest.is_empty());
                        if starts_an_id || is_a_letter || !is_new {
                            return None;
                        }
                        self.currency.get_or_insert(Currency { name, follows_digits });
                    }
                    (Affix::Doubt(doubt), true) => self.doubt = Some(doubt),
                    _ => return None,
                }
            }
        }
        // Without a currency, `5k` and `12B` are as likely a race and a seat.
        if is_open || (self.doubt == Some(Doubt::Abbreviated) && self.currency.is_none()) {
            return None;
        }
        self.doubt = self.doubt.or((signs > 1).then_some(Doubt::TwoSigns));
        Some(self)
    }
}

/// Takes one affix off the start of `rest`.
fn affix<'a>(rest: &mut &'a str) -> Option<Affix<'a>> {
    let text = rest.trim_start_matches(is_blank);
    let is_punctuation = |it: char| MINUSES.contains(&it) || "+()%".contains(it);
    let first = text.chars().next()?;
    let end = match is_punctuation(first) {
        true => first.len_utf8(),
        false => text.find(|it| is_blank(it) || is_punctuation(it)).unwrap_or(text.len()),
    };
    let word;
    (word, *rest) = text.split_at(end);
    Some(match word {
        _ if MINUSES.contains(&first) => Affix::Minus,
        "+" => Affix::Plus,
        "(" => Affix::Open,
        ")" => Affix::Close,
        "%" => Affix::Doubt(Doubt::Percentage),
        "CR" | "DR" | "Cr" | "Dr" | "cr" | "dr" | "DB" => Affix::Doubt(Doubt::CreditOrDebit),
        "k" | "K" | "m" | "M" | "MM" | "B" | "bn" => Affix::Doubt(Doubt::Abbreviated),
        _ if has_sign(word) || is_code(word) => Affix::Currency(word),
        _ if NAMES.contains(&word.strip_suffix('.').unwrap_or(word)) => Affix::Currency(word),
        _ => return None,
    })
}

/// Spaces of any width, and the marks of writing direction that formatters put around an amount.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200e}' | '\u{200f}' | '\u{61c}')
}

fn is_code(word: &str) -> bool {
    let (codes, _) = CODES.as_bytes().as_chunks::<4>();
    word.len() == 3 && codes.binary_search_by(|code| code[..3].cmp(word.as_bytes())).is_ok()
}

/// Whether `word` is a currency's sign, alone or with its country, as in `R$` and `$US`. The cent is
/// left out, since `50¢` is not 50.
fn has_sign(word: &str) -> bool {
    let mut sign = word.trim_matches(|it: char| it.is_ascii_uppercase()).chars();
    let is_sign = |it| {
        matches!(
            it,
            '$' | '£' | '¥' | '֏' | '؋' | '৳' | '฿' | '៛' | '﷼' | '＄' | '￡' | '￥' | '￦'
        ) || ('\u{20a0}'..='\u{20cf}').contains(&it)
    };
    sign.next().is_some_and(is_sign) && sign.next().is_none() && word.chars().count() <= 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_found() {
        assert!(CODES.split_whitespace().chain(UNMISTAKABLE_CODES).all(is_code));
        assert!(!is_code("ABC"));
    }
}
