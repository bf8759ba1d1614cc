"""What CUDA and HIP share: their C interfaces differ in little but names and struct layouts."""
