import getpass, grp, os, platform, pwd, resource, shutil

print(tag, os.uname(), os.getuid(), os.cpu_count(), platform.node(), shutil.get_terminal_size())
print(pwd.getpwuid(os.getuid()), grp.getgrgid(os.getgid()).gr_name, getpass.getuser(), len(pwd.getpwall()))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > 0, shutil.disk_usage(".").total, os.sched_getaffinity(0))
print(oct(os.umask(0o027)), oct(os.umask(0o022)))
try:
    pwd.getpwnam("no such user")
except KeyError as error:
    print(error)
