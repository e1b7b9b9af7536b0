#include <Python.h>

static PyObject *negative(PyObject *module, PyObject *x) { return PyNumber_Negative(x); }

static PyMethodDef methods[] = {{"negative", negative, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "toy._native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
