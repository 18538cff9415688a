# Builds the model as a shared library, and the example. For another CPU than this machine's, name
# its compiler, as in `make CC=aarch64-linux-gnu-gcc`.

CFLAGS ?= -O2 -Wall -Wextra
LIBRARY := libgx_@@{name}.so
LIBS := -lm -pthread

all: $(LIBRARY) main

$(LIBRARY): model.o
	$(CC) -shared -Wl,-soname,$@ $(LDFLAGS) -o $@ model.o $(LIBS)

main: main.c model.h model.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ main.c model.o $(LIBS)

clean:
	rm -f $(LIBRARY) main

# Make is not to look for a way to build these.
model.o model.h main.c: ;

.PHONY: all clean
