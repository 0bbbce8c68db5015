import sqlite3, sys, threading, warnings

warnings.simplefilter("always")
warnings.showwarning = lambda message, kind, file, line, *rest: print(kind.__name__, message, line)
sys.unraisablehook = lambda event: print("unraisable", event.exc_type.__name__, event.exc_traceback is None)


def attempt(function, *args, **kwargs):
    try:
        print(function(*args, **kwargs))
    except Exception as error:
        print(type(error).__name__, error)


def count():
    return db.execute("select count(*) from stock").fetchone()[0]


db = sqlite3.connect("shop.db", detect_types=sqlite3.PARSE_COLNAMES)
cursor = db.cursor()
insert = "insert into stock values (?, ?)"

# executemany takes a row from an iterator only when it has written the one before.
print(cursor.executemany(insert, ((f"{tag}{n}", count()) for n in range(3))).rowcount)
rows = iter([("bolt", 1), ("nail", 2), ("nut", 3)])
attempt(cursor.executemany, insert, rows)
print(list(rows), cursor.rowcount)
cursor.executemany(insert, ((f"c{n}", db.commit()) for n in range(2)))
print(db.in_transaction, repr(db.isolation_level), db.execute("select * from stock").fetchall())
attempt(cursor.executemany, insert, (cursor.execute("select 1") for _ in "a"))
sqlite3.register_converter("again", lambda raw: cursor.fetchone())
attempt(cursor.execute('select 1 as "n [again]"').fetchall)
cursor.close()
db.rollback()

# Setting either of these may commit.
db.set_trace_callback(print)
db.execute(insert, ("rivet" + tag, 1))
db.isolation_level = None
other = sqlite3.connect("shop.db")
print(other.execute("select item from stock where item like 'rivet%'").fetchall())
other.close()
db.autocommit = False
db.autocommit = True
attempt(setattr, db, "autocommit", "no")
db.set_trace_callback(None)


def elsewhere():
    print(db.in_transaction, db.total_changes)
    for method in (db.commit, db.cursor):
        try:
            method()
        except sqlite3.ProgrammingError as error:
            print(str(error).endswith(f"this is thread id {threading.get_ident()}."))


thread = threading.Thread(target=elsewhere)
thread.start()
thread.join()


class Asked(dict):
    def __missing__(self, name):
        print("asked for", name)
        return name


class Stepless:
    def finalize(self):
        return 0


attempt(lambda: db.execute("select '12:30', :a, @b, :a -- :c", Asked()).fetchall())
attempt(lambda: db.execute("select :a", (tag,)).fetchall())
attempt(db.execute, "select ?", (memoryview(b"blob")[::2],))
attempt(db.create_function, "one", narg=0, func=lambda: 1)
attempt(db.create_function, "one")
other = sqlite3.connect(":memory:")
attempt(db.backup, other, progress="no")
other.close()
sqlite3.enable_callback_tracebacks(True)
db.create_aggregate("stepless", 1, Stepless)
attempt(db.execute, "select stepless(1)")
for function in (lambda: 1 / 0, lambda: 1 << 70, lambda: "\ud800"):
    db.create_function("bad", 0, function)
    attempt(db.execute, "select bad()")
db.set_progress_handler(list, 1)
print(count())
db.close()
