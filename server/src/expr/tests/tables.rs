//! What SQLite lacks or does otherwise, and what does not compile.

use super::Compiled;
use crate::expr::Compiler;

fn json(text: &str) -> Result<String, String> {
    let written = Compiled::new(text).eval(&[], |datum| {
        let mut json = Vec::new();
        datum.write_json(&mut json);
        String::from_utf8(json).unwrap()
    });
    written.map_err(|fault| fault.to_string())
}

#[test]
fn functions_give_what_is_documented() {
    let cases = [
        ("split_part('a/b/c', '/', 2)", r#""b""#),
        ("split_part('a/b/c', '/', -1)", r#""c""#),
        ("split_part('a::b', '::', 2)", r#""b""#),
        ("split_part('a/b', '/', 3)", r#""""#),
        ("split_part('a/b', '/', 0)", r#""""#),
        ("split_part('a/b', '', 1)", r#""a/b""#),
        ("split_part('a/b', '/', -9223372036854775808)", r#""""#),
        ("split_part('a/b', NULL, 1)", "null"),
        (r"regexp_extract('id=42;', '\d+')", r#""42""#),
        (r"regexp_extract('id=42;', '(\w+)=(\d+)')", r#""id""#),
        (r"regexp_extract('id=42;', '(\w+)=(\d+)', 2)", r#""42""#),
        (r"regexp_extract('id=42;', '(\w+)=(\d+)', 0)", r#""id=42""#),
        (r"regexp_extract('id', '\d+')", "null"),
        ("regexp_extract('b', '(a)?b')", "null"),
        ("round(1250, -2)", "1300"),
        ("round(-1250e0, -2)", "-1300.0"),
        ("round(-1250.0, -2)", "-1300"),
        ("round(2.675e0, 2)", "2.67"),
        ("round(2.675, 2)", "2.68"),
        ("round(1e300, 20)", "1e+300"),
        ("substr('abc', -9223372036854775808, 9223372036854775807)", r#""ab""#),
        ("upper('straße')", r#""STRASSE""#),
        ("CAST(1e-1 + 0.2 AS TEXT)", r#""0.30000000000000004""#),
        ("CAST(0.1 + 0.2 AS TEXT)", r#""0.3""#),
        ("CAST(19.99 * 100 AS integer)", "1999"),
        ("CAST(1e21 AS TEXT)", r#""1e21""#),
        ("CAST('1,234.5' AS DOUBLE PRECISION)", "1234.5"),
        ("CAST('TRUE' AS BOOLEAN)", "true"),
        ("TRY_CAST('abc' AS INTEGER)", "null"),
        ("'true' = true", "true"),
        ("true + true", "2"),
        ("'10' < '9'", "false"),
        ("'007' = '7' OR '007' IN ('7')", "false"),
        ("'007' BETWEEN '7' AND '7.0'", "true"),
        ("'$900.00' < '$1,200.00'", "true"),
        ("'99999999999999999999' < '100000000000000000000'", "true"),
        ("'NA' > '20'", "null"),
        ("'NA' < 'US' AND '9' < 'A' AND '5' > ''", "true"),
        ("'1.2.24' < '1.3.10'", "true"),
        ("'2025-01-01T12:00:00+02:00' < '2025-01-01T11:00:00Z'", "true"),
        ("'2025-01-01T11:00:00Z' < '2025-01-01T11:00:00.000001Z'", "true"),
        ("'2025-01-01T00:30:00+02:00' BETWEEN '2025-01-01' AND '2025-01-01 01:00'", "true"),
        ("'2025-01-01T00:30:00+02:00' > '2025-01'", "true"),
        ("'10' < 9", "false"),
        ("'192.168.100.200' = 1", "false"),
        ("-9223372036854775808 % -1", "0"),
        ("false AND 'abc' > 1", "false"),
        ("2 * 3 || 4", r#""64""#),
        ("'a!' LIKE 'a!' ESCAPE '!'", "false"),
        ("coalesce(user, date, missing.part[0], 1)", "1"),
    ];
    for (text, expected) in cases {
        assert_eq!(json(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn a_reject_names_the_value_and_the_cause() {
    let cases = [
        ("'abc' + 1", "'abc' is not a number"),
        ("'1,5' + 1", "set decimal"),
        ("'1,5' < '10,5'", "set decimal"),
        ("'9%' < '12%'", "'9%' is a percentage"),
        ("'2024-01-01' < '12/01/2024'", "'12/01/2024' could be more than one date"),
        ("NOT 'abc'", "'abc' is neither true nor false"),
        ("abs(-9223372036854775808)", "would overflow 64 bits"),
        ("CAST(1e19 AS INTEGER)", "'1e19' does not fit in 64 bits"),
        ("round(9223372036854775807, -1)", "overflows when rounded"),
        ("substr('abc', 'x')", "'x' is not a number"),
    ];
    for (text, expected) in cases {
        let reason = json(text).unwrap_err();
        assert!(reason.contains(expected), "{text}: {reason}");
    }
}

#[test]
fn what_does_not_compile_says_why() {
    let (nested, chained) = ("(".repeat(500) + "1", "1 + ".repeat(150) + "1");
    let cases = [
        ("lowr(a)", "unknown function 'lowr'; did you mean 'lower'?"),
        ("CAST(a AS intger)", "did you mean 'integer'?"),
        ("lower(a, b)", "lower takes 1 argument, not 2"),
        ("substr(a)", "substr takes 2 or 3 arguments, not 1"),
        ("coalesce()", "1 or more arguments"),
        ("lower(DISTINCT a)", "is not supported"),
        ("regexp_extract(a, b)", "must be text in single quotes"),
        ("regexp_extract(a, '(')", "is not a regular expression"),
        ("regexp_extract(a, '(x)', 2)", "a number from 0 to 1"),
        ("a LIKE 'x' ESCAPE 'ab'", "ESCAPE takes one character"),
        ("first name", "goes in double quotes"),
        ("tags[i]", "is not a field"),
        ("a & b", "'&' is not supported"),
        ("9223372036854775808", "does not fit in 64 bits"),
        ("a +", "found the end"),
        ("'open", "cannot read"),
        ("", "cannot read"),
        (&nested, "too deeply nested"),
        (&chained, "more than 100 levels deep"),
    ];
    for (text, expected) in cases {
        let error = Compiler::default().compile_text(text).unwrap_err();
        assert!(error.0.contains(expected), "{text}: {error}");
    }
}
