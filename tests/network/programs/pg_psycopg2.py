import io
import sys

import psycopg2

detour = False
print("begun")  # fork here
if detour:
    open(__file__).close()
connection = psycopg2.connect(sys.argv[1], connect_timeout=60)
print([connection.info.ssl_attribute(name) for name in ("protocol", "cipher", "key_bits")])
with connection, connection.cursor() as cursor:
    cursor.execute("create temporary table item (id int)")
    cursor.copy_from(io.StringIO("1\n2\n"), "item")
    with connection.cursor("scrolling") as scrolling:
        scrolling.execute("select id, random() from item")
        print(scrolling.fetchall())
try:
    connection.cursor().execute("select pg_terminate_backend(pg_backend_pid())")
except psycopg2.OperationalError as error:
    print(error)
try:
    psycopg2.connect(sys.argv[1], sslmode="verify-ca", sslrootcert=sys.argv[2])
except psycopg2.OperationalError as error:
    print(error)
