//! Expressions over an event, in the Common Expression Language (CEL). It can reach nothing but the
//! event, and a missing field or a comparison of unlike things is an error rather than `false`.

use std::{
    collections::HashMap,
    fmt, mem,
    str::FromStr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
};

use cel::{
    Context, Env, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, operators::LOGICAL_AND},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

const VARIABLES: [&str; 4] = ["data", "eventId", "name", "timestamp"];
const TYPES: [&str; 8] = [
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];
const FUNCTIONS: [&str; 18] = [
    "contains",
    "double",
    "endsWith",
    "hasValue",
    "indexOf",
    "int",
    "lowerAscii",
    "matches",
    "or",
    "orValue",
    "size",
    "split",
    "startsWith",
    "string",
    "substring",
    "trim",
    "type",
    "upperAscii",
];

const LONGEST: usize = 2000;

/// Parsing and evaluating both recurse, so this keeps them on their stack.
const DEEPEST: u16 = 24;

/// The parser's frames are large, above all in a debug build, and callers' stacks are not.
const PARSER_STACK: usize = 16 << 20;

/// Rounds of all loops together, on one event.
const MOST_ROUNDS: u32 = 50_000;

/// No expression can name it, as it is no identifier.
const NEXT_ROUND: &str = "@next_round";

/// An error may quote a value of any size.
const LONGEST_ERROR: usize = 300;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)
        .expect("the extension is added once");
    Arc::new(env)
});

/// An expression that parses, and names only variables and functions that exist.
#[derive(Clone)]
pub struct Expression {
    source: String,
    tree: Arc<IdedExpr>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidExpression {
    #[error("an expression may have up to {LONGEST} characters")]
    Long,
    #[error("the expression could not be parsed")]
    Parser,
    #[error(
        "at column {column}: {cause}. Write CEL, like `data.total > 100 && data.shop == \"acme\"`"
    )]
    Syntax { column: isize, cause: String },
    #[error(
        "there is no variable `{0}`; write `data.{0}` for a field, or \"{0}\" for text. The \
         variables are {all}", all = VARIABLES.join(", ")
    )]
    Variable(String),
    #[error("there is no function `{0}`; the functions are {all}", all = FUNCTIONS.join(", "))]
    Function(String),
    #[error("`matches` cannot use its pattern: {0}")]
    Pattern(String),
}

impl FromStr for Expression {
    type Err = InvalidExpression;

    fn from_str(source: &str) -> Result<Self, InvalidExpression> {
        if source.chars().count() > LONGEST {
            return Err(InvalidExpression::Long);
        }
        let parser = thread::Builder::new().stack_size(PARSER_STACK);
        let parsed = thread::scope(|scope| {
            let parser = parser.spawn_scoped(scope, || parse(source));
            parser.ok()?.join().ok()
        });
        let mut tree = parsed.ok_or(InvalidExpression::Parser)??;
        prepare(&mut tree, &[])?;
        Ok(Self {
            source: source.into(),
            tree: Arc::new(tree),
        })
    }
}

fn parse(source: &str) -> Result<IdedExpr, InvalidExpression> {
    let parser = ENV.parser().max_recursion_depth(DEEPEST);
    parser.parse(source).map_err(|all| {
        let first = all.errors.into_iter().next();
        let (column, cause) = first.map(|one| (one.pos.1, one.msg)).unwrap_or_default();
        // The rest is a list of every token in the grammar.
        let cause = cause.split(" expecting ").next().unwrap_or_default().into();
        InvalidExpression::Syntax { column, cause }
    })
}

/// Checks every name, and makes every loop ask before each round whether it may go on.
fn prepare(node: &mut IdedExpr, bound: &[&str]) -> Result<(), InvalidExpression> {
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
        Expr::Unspecified | Expr::Literal(_) => Vec::new(),
        Expr::Ident(name) => {
            let mut known = VARIABLES.iter().chain(&TYPES).chain(bound);
            return match known.any(|known| known == name) {
                true => Ok(()),
                false => Err(InvalidExpression::Variable(name.clone())),
            };
        }
        Expr::Struct(message) => {
            return Err(InvalidExpression::Function(message.type_name.clone()));
        }
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Call(call) => {
            let is_operator = !call.func_name.starts_with(char::is_alphabetic);
            if !is_operator && !FUNCTIONS.contains(&&*call.func_name) {
                return Err(InvalidExpression::Function(call.func_name.clone()));
            }
            if let ("matches", Some(pattern)) = (&*call.func_name, call.args.last()) {
                check_pattern(pattern)?;
            }
            let target = call.target.as_deref_mut();
            target.into_iter().chain(&mut call.args).collect()
        }
        Expr::Comprehension(each) => {
            let inner = [bound, &[&each.iter_var, &each.accu_var]].concat();
            for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                prepare(part, &inner)?;
            }
            let conditions = vec![call(NEXT_ROUND, Vec::new()), mem::take(&mut each.loop_cond)];
            each.loop_cond = call(LOGICAL_AND, conditions);
            vec![&mut each.iter_range, &mut each.accu_init]
        }
    };
    (children.into_iter()).try_for_each(|child| prepare(child, bound))
}

/// Tries a pattern that is written out, which would otherwise fail on every event.
fn check_pattern(pattern: &IdedExpr) -> Result<(), InvalidExpression> {
    if !matches!(pattern.expr, Expr::Literal(_)) {
        return Ok(());
    }
    let expr = Expr::Call(CallExpr {
        func_name: "matches".into(),
        target: Some(Box::new(pattern.clone())),
        args: vec![pattern.clone()],
    });
    let tried = Context::with_env(Arc::clone(&ENV)).resolve(&IdedExpr { id: 0, expr });
    (tried.map(drop)).map_err(|error| InvalidExpression::Pattern(error.to_string()))
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let expr = Expr::Call(CallExpr {
        func_name: function.into(),
        target: None,
        args,
    });
    IdedExpr { id: 0, expr }
}

impl Expression {
    /// Whether it is true of `event`. An error says why that cannot be told.
    pub(super) fn holds(&self, event: &Value) -> Result<bool, String> {
        match self.evaluate(event)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gave a {}, not true or false", other.type_of())),
        }
    }

    /// Its value for `event`, as JSON.
    pub(super) fn value(&self, event: &Value) -> Result<Value, String> {
        to_json(&self.evaluate(event)?)
    }

    fn evaluate(&self, event: &Value) -> Result<cel::Value, String> {
        let mut context = Context::with_env(Arc::clone(&ENV));
        for name in VARIABLES {
            context.add_variable_from_value(name, from_json(&event[name]));
        }
        let rounds = Arc::new(AtomicU32::new(0));
        let counted = Arc::clone(&rounds);
        let next_round = move || counted.fetch_add(1, Relaxed) < MOST_ROUNDS;
        (context.add_function(NEXT_ROUND, next_round)).map_err(|error| error.to_string())?;
        let value = context.resolve(&self.tree);
        if rounds.load(Relaxed) > MOST_ROUNDS {
            return Err(format!("its loops took more than {MOST_ROUNDS} rounds"));
        }
        value.map_err(|error| error.to_string().chars().take(LONGEST_ERROR).collect())
    }
}

/// Not through serde, which shows an exact number as a map.
fn from_json(json: &Value) -> cel::Value {
    match json {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => (number.as_i64().map(cel::Value::Int))
            .or_else(|| number.as_u64().map(cel::Value::UInt))
            // Parsed from the text, so that one beyond a double's range is infinite, not absent.
            .unwrap_or_else(|| cel::Value::Float(number.to_string().parse().unwrap_or(f64::NAN))),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(from_json)).into(),
        Value::Object(fields) => (fields.iter())
            .map(|(key, value)| (key.clone(), from_json(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

fn to_json(value: &cel::Value) -> Result<Value, String> {
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(value) => (*value).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        other => {
            let kind = other.type_of();
            return Err(format!("it gave a {kind}, not text, a number or a list"));
        }
    })
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.source, f)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = String::deserialize(deserializer)?;
        source.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(source: &str, data: &str) -> Result<bool, String> {
        let data: Value = serde_json::from_str(data).unwrap();
        let event = json!({"eventId": "7", "name": "order.paid", "timestamp": "", "data": data});
        source.parse::<Expression>().unwrap().holds(&event)
    }

    #[test]
    fn numbers_compare_by_value_however_they_are_written() {
        for (source, number, expected) in [
            ("data.n > 100", "100.5", true),
            ("data.n > 100", "99", false),
            ("data.n == 100", "1e2", true),
            ("data.n == 1.0", "1", true),
            ("data.n <= 19.99", "19.990", true),
            ("data.n in [1, 2]", "2.0", true),
            ("data.n < 0", "-3", true),
            ("data.n == 9007199254740993", "9007199254740993", true),
            ("data.n == 9007199254740993", "9007199254740992", false),
            ("data.n > 9223372036854775807", "9223372036854775808", true),
            ("data.n > 1", "123456789012345678901234567890", true),
        ] {
            let data = format!(r#"{{"n": {number}}}"#);
            assert_eq!(holds(source, &data), Ok(expected), "{source} of {number}");
        }
    }

    #[test]
    fn each_function_and_loop_works() {
        let data = r#"{"title": " Fix it ", "commits": [{"files": ["docs/a.md"]}]}"#;
        for source in [
            r#"name.startsWith("order.") && name.endsWith("paid") && name.contains(".")"#,
            r#"data.title.trim().lowerAscii().matches("^fix\\b")"#,
            r#"name.split(".")[1].upperAscii() == "PAID" && size(name) == 10"#,
            r#"name.substring(0, name.indexOf(".")) == "order""#,
            "string(int(eventId)) == '7' && double(eventId) > 6 && type(name) == string",
            "!has(data.draft) && !data.?draft.hasValue()",
            "data.?draft.or(data.?wip).orValue(true)",
            r#"data.commits.exists(c, c.files.all(file, file.startsWith("docs/")))"#,
            "data.commits.filter(c, true).map(c, {'n': 1}).exists_one(c, c.n == 1)",
        ] {
            assert_eq!(holds(source, data), Ok(true), "{source}");
        }
    }

    #[test]
    fn what_cannot_be_told_is_an_error_and_never_false() {
        let many = json!({"list": vec![0; 400], "text": "x".repeat(9000)}).to_string();
        for (source, expected) in [
            ("data.totl > 1", "totl"),
            ("data.text > 1", "string"),
            ("data.text", "not true or false"),
            ("data.list.map(a, data.list.map(b, b)) == []", "rounds"),
        ] {
            let error = holds(source, &many).unwrap_err();
            assert!(error.contains(expected), "{source}: {error}");
            assert!(error.len() <= LONGEST_ERROR);
        }
    }

    #[test]
    fn a_faulty_expression_is_refused_when_it_is_set() {
        for (source, expected) in [
            ("", "Write CEL"),
            ("data.total >", "at column 13"),
            ("data.a and data.b", "&&"),
            ("total > 1", "write `data.total`"),
            ("data.shop == acme", r#"or "acme" for text"#),
            ("[1].all(x, x > 0) && x > 0", "no variable `x`"),
            ("name.startswith('a')", "startsWith"),
            ("name.matches('^(?!bot)')", "cannot use its pattern"),
            (&"1".repeat(2001), "2000 characters"),
            (
                &format!("{}1{}", "(".repeat(900), ")".repeat(900)),
                "ecursion",
            ),
            (&format!("{}1", "1+".repeat(900)), "ecursion"),
            (&format!("data{}", ".a".repeat(900)), "ecursion"),
        ] {
            let error = source.parse::<Expression>().unwrap_err().to_string();
            assert!(error.contains(expected), "{source}: {error}");
        }
    }

    #[test]
    fn the_deepest_expression_that_parses_also_runs() {
        let nested = |depth| format!("{}true{}", "[1].all(x, ".repeat(depth), ")".repeat(depth));
        let sources = (1..100).map(nested);
        let deepest = sources.take_while(|source| source.parse::<Expression>().is_ok());
        assert_eq!(holds(&deepest.last().unwrap(), "{}"), Ok(true));
    }
}
