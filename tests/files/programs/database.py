import decimal, os, sqlite3

sqlite3.register_adapter(decimal.Decimal, str)
sqlite3.register_converter("money", lambda raw: decimal.Decimal(raw.decode()))
seen = []


class Joined:
    def __init__(self):
        self.parts = []

    def step(self, part):
        self.parts.append(part)

    def finalize(self):
        return tag.join(self.parts)


def shout(text):
    seen.append(text)
    return text.upper() + tag


def attempt(*args):
    try:
        print(db.execute(*args).fetchall())
    except sqlite3.Error as error:
        print(type(error).__name__, error, getattr(error, "sqlite_errorname", None), db.in_transaction)


db = sqlite3.connect("shop.db", detect_types=sqlite3.PARSE_DECLTYPES)
with db:
    print(db.execute("update stock set count = count - 1").rowcount, db.in_transaction)
db.create_function("shout", 1, shout)
db.create_aggregate("joined", 1, Joined)
db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
attempt("select shout(item) from stock order by item collate backwards")
attempt("select joined(item) from stock")
attempt("select shout(count) from stock")
cursor = db.execute("insert into stock values (:item, :count)", {"item": tag, "count": True})
print(cursor.lastrowid, db.total_changes, seen)
attempt("insert into stock values (?, 1)", [tag])
attempt("select ?", [object()])
attempt(f"select {tag} from stock")
db.executescript("create table prices (price money text)")
db.executemany("insert into prices values (?)", ((decimal.Decimal(n) / ord(tag),) for n in range(1, 4)))
cursor = db.execute("select price from prices")
print(cursor.description, cursor.fetchone(), cursor.fetchmany(1), list(cursor), cursor.fetchone())
db.rollback()
db.row_factory, db.text_factory = sqlite3.Row, bytes
print([dict(row) for row in db.execute("select * from stock")])
memory = sqlite3.connect(":memory:", isolation_level=None)
db.backup(memory)
db.close()
print(list(memory.iterdump()), os.path.getsize("shop.db"))
memory.close()
try:
    db.execute("select 1")
except sqlite3.ProgrammingError as error:
    print(error)

for name in ("shop.db", f"new{tag}.db"):
    db = sqlite3.connect(name)
    print(db.execute("select count(*) from sqlite_master").fetchall(), os.path.exists(name))
    db.close()
